import { useState } from "react";
import { useGet } from "../api/queries";
import { type Dimension, dimensionName, valueIn } from "../state/dimensions";
import { go, linkTo } from "../state/location";
import { useNames } from "../state/names";
import type { Span } from "../state/range";
import { useDimensions } from "../state/tags";
import { useSelection } from "../state/viewer";
import { t } from "../text/language";
import { Opener } from "./Dialog";
import { Field, Form, Pick } from "./Form";
import { isUsed } from "./IdField";
import { Empty, Loaded } from "./Loaded";
import { Spend } from "./Money";

const CHOICES_SHOWN_MAX = 100;

/** `span` is the range that the page shows, if that is not the one in its address. */
export function FilterButton({ span }: { span?: Span }) {
  return (
    <Opener readOnly label={t("Filter")}>
      {(close) => <FilterForm span={span} done={close} />}
    </Opener>
  );
}

export function FilterChips() {
  const [{ filters }, nameOf] = [useSelection(), useNames()];
  const given = Object.entries(filters) as [Dimension, string[]][];
  if (!given.length) return null;
  return (
    <div className="chips">
      {given.map(([name, values]) => {
        const shown = values.map((value) => nameOf(name, value)).join(", ");
        return (
          <span className="chip" key={name}>
            <span className="muted">{dimensionName(name)}</span>
            <strong title={shown}>{shown}</strong>
            <a
              href={linkTo({ [name]: undefined })}
              aria-label={t("Remove the filter: {name}", { name: dimensionName(name) })}
            >
              ✕
            </a>
          </span>
        );
      })}
    </div>
  );
}

function FilterForm({ span, done }: { span?: Span; done: () => void }) {
  const [offered, [of, setOf]] = [useDimensions(), useState<Dimension>("model")];
  const [chosen, setChosen] = useState(useSelection().filters);
  return (
    <Form submit={t("Apply")} action={() => go(linkTo(chosen))} done={done} readOnly>
      <Pick
        label={t("Filter by")}
        state={[of, setOf]}
        options={offered.map((name) => [
          name,
          dimensionName(name) + (chosen[name]?.length ? ` (${chosen[name].length})` : ""),
        ])}
      />
      <Values
        key={of}
        of={of}
        span={span}
        state={[chosen[of] ?? [], (values) => setChosen({ ...chosen, [of]: values })]}
      />
    </Form>
  );
}

interface ValuesProps {
  of: Dimension;
  span?: Span;
  state: [string[], (values: string[]) => void];
}

function Values({ of, span, state: [chosen, setChosen] }: ValuesProps) {
  const [{ unranged, range }, [search, setSearch]] = [useSelection(), useState("")];
  const query = useGet("/v1/stats/analysis", {
    ...unranged,
    ...(span ?? range.span),
    [of]: undefined,
    by: of,
    plans: "apart",
    limit: 10_000,
  });
  const nameOf = useNames(query.data?.names);
  const toggle = (id: string) =>
    setChosen(chosen.includes(id) ? chosen.filter((each) => each !== id) : [...chosen, id]);
  const matches = (id: string) =>
    `${id} ${nameOf(of, id)}`.toLowerCase().includes(search.trim().toLowerCase());
  return (
    <>
      <Field
        label={t("Search")}
        type="search"
        onChange={(event) => setSearch(event.target.value)}
      />
      <Loaded query={query}>
        {({ rows, other }) => {
          const found = rows.filter((row) => isUsed(row) && matches(valueIn(row, of)));
          if (!found.length) return <Empty />;
          return (
            <>
              <div className="choices">
                {found.slice(0, CHOICES_SHOWN_MAX).map((row) => {
                  const id = valueIn(row, of);
                  return (
                    <label key={id}>
                      <input
                        type="checkbox"
                        checked={chosen.includes(id)}
                        onChange={() => toggle(id)}
                      />
                      <span className="name">{nameOf(of, id)}</span>
                      <span className="muted">
                        <Spend of={row} bare />
                      </span>
                    </label>
                  );
                })}
              </div>
              {(found.length > CHOICES_SHOWN_MAX || isUsed(other)) && (
                <p className="muted">
                  {t("Only the costliest are listed. Search to find the others.")}
                </p>
              )}
            </>
          );
        }}
      </Loaded>
    </>
  );
}

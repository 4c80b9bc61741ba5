import { useState } from "react";
import { useGet } from "../api/queries";
import { ALL_DIMENSIONS, DIMENSIONS, type Dimension, USERS_DIMENSIONS } from "../state/dimensions";
import { go, linkTo } from "../state/location";
import { useNames } from "../state/names";
import { useSelection, useViewer } from "../state/viewer";
import { t } from "../text/language";
import { Opener } from "./Dialog";
import { Field, Form, Pick } from "./Form";
import { Empty, Loaded } from "./Loaded";
import { Spend } from "./Money";

const CHOICES_SHOWN_MAX = 100;

export function FilterButton() {
  return (
    <Opener readOnly label={t("Filter")}>
      {(close) => <FilterForm done={close} />}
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
            <span className="muted">{t(DIMENSIONS[name])}</span>
            <strong title={shown}>{shown}</strong>
            <a
              href={linkTo({ [name]: undefined })}
              aria-label={t("Remove the filter: {name}", { name: t(DIMENSIONS[name]) })}
            >
              ✕
            </a>
          </span>
        );
      })}
    </div>
  );
}

function FilterForm({ done }: { done: () => void }) {
  const offered = useViewer().role === "user" ? USERS_DIMENSIONS : ALL_DIMENSIONS;
  const dimension = useState<Dimension>("model");
  return (
    <div className="form">
      <Pick
        label={t("Filter by")}
        state={dimension}
        options={offered.map((name) => [name, t(DIMENSIONS[name])])}
      />
      <Values key={dimension[0]} of={dimension[0]} done={done} />
    </div>
  );
}

function Values({ of, done }: { of: Dimension; done: () => void }) {
  const { selection, filters } = useSelection();
  const [chosen, setChosen] = useState(filters[of] ?? []);
  const [search, setSearch] = useState("");
  const query = useGet("/v1/stats/analysis", {
    ...selection,
    [of]: undefined,
    by: of,
    limit: 10_000,
  });
  const nameOf = useNames(query.data?.names);
  const toggle = (id: string) =>
    setChosen(chosen.includes(id) ? chosen.filter((each) => each !== id) : [...chosen, id]);
  const matches = (id: string) =>
    `${id} ${nameOf(of, id)}`.toLowerCase().includes(search.trim().toLowerCase());
  return (
    <Form submit={t("Apply")} action={() => go(linkTo({ [of]: chosen }))} done={done} readOnly>
      <Field
        label={t("Search")}
        type="search"
        onChange={(event) => setSearch(event.target.value)}
      />
      <Loaded query={query}>
        {({ rows }) => {
          const found = rows.filter((row) => matches(row[of] ?? ""));
          if (!found.length) return <Empty />;
          return (
            <div className="choices">
              {found.slice(0, CHOICES_SHOWN_MAX).map((row) => {
                const id = row[of] ?? "";
                return (
                  <label key={id}>
                    <input
                      type="checkbox"
                      checked={chosen.includes(id)}
                      onChange={() => toggle(id)}
                    />
                    <span className="cut">{nameOf(of, id)}</span>
                    <span className="muted">
                      <Spend of={row} bare />
                    </span>
                  </label>
                );
              })}
            </div>
          );
        }}
      </Loaded>
    </Form>
  );
}

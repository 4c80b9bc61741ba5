import { useQuery } from "@tanstack/react-query";
import { useState } from "react";
import { at, getAll, putUnlessChanged, send, withParams } from "../../api/client";
import type { Schema } from "../../api/types";
import { Card } from "../../parts/Card";
import { Confirm, Opener } from "../../parts/Dialog";
import { Field, type Fields, Form, Pick } from "../../parts/Form";
import { IdField, idsIn } from "../../parts/IdField";
import { Loaded } from "../../parts/Loaded";
import { Table } from "../../parts/Table";
import { type Dimension, dimensionName } from "../../state/dimensions";
import { conditionsIn, useNames } from "../../state/names";
import { useDimensions } from "../../state/tags";
import { useOrg, useViewer } from "../../state/viewer";
import { t } from "../../text/language";
import { dateAt, when } from "../../text/time";
import { DECIMAL } from "./PriceForm";
import { Reprice } from "./Repricing";

type Markup = Schema["StoredMarkup"];

const NAMED: Dimension[] = ["account", "team", "model", "provider"];

export function Markups() {
  const [org_id, nameOf, { role }] = [useOrg(), useNames(), useViewer()];
  const query = useQuery({
    queryKey: ["markups", org_id],
    queryFn: () => getAll("/v1/markups", { org_id }),
  });
  const appliesTo = ({ where }: Markup) =>
    conditionsIn(where, nameOf).join(" · ") || t("Every call");
  const edit = (markup: Markup) => (
    <Opener label={t("Edit")} title={markup.id} kind="quiet">
      {(close) => <MarkupForm markup={markup} done={close} />}
    </Opener>
  );
  return (
    <Card
      title={t("Markups")}
      note={t(
        "A call's amount is its cost times one multiplier. The markup that names the most wins, then the latest.",
      )}
      actions={
        <>
          <Reprice />
          <Opener label={t("Add a markup")} kind="primary">
            {(close) => <MarkupForm done={close} />}
          </Opener>
        </>
      }
    >
      <Loaded query={query}>
        {(rows) => (
          <Table<Markup>
            label={t("Markups")}
            rows={rows}
            empty={t("No markup is set here.")}
            columns={[
              { title: t("Name"), value: (row) => row.id },
              { title: t("Applies to"), value: appliesTo },
              {
                title: t("In force from"),
                value: (row) => row.effective_from,
                cell: (row) => when(row.effective_from, "date"),
                minor: true,
              },
              { title: t("Multiplier"), value: (row) => `× ${row.multiplier}`, numeric: true },
              ...(role === "viewer" ? [] : [{ title: t("Actions"), cell: edit }]),
            ]}
          />
        )}
      </Loaded>
    </Card>
  );
}

function MarkupForm({ markup, done }: { markup?: Markup; done: () => void }) {
  const [org_id, offered] = [useOrg(), useDimensions(NAMED)];
  const [named, setNamed] = useState(Object.keys(markup?.where ?? {}) as Dimension[]);
  const since = dateAt(markup ? Date.parse(String(markup.effective_from)) : Date.now());
  async function save(field: Fields) {
    const id = markup?.id ?? field("id").trim();
    const where = named
      .map((of) => [of, idsIn(field(of))] as const)
      .filter(([, ids]) => ids?.length);
    await putUnlessChanged("/v1/markups", id, markup, {
      org_id,
      multiplier: field("multiplier"),
      // One that begins at some time of day keeps that time, unless its date is changed.
      effective_from: markup && field("since") === since ? markup.effective_from : field("since"),
      where: Object.fromEntries(where),
    });
    return t("Saved. Calls that are already booked keep their amounts.");
  }
  const remove = () =>
    send("DELETE", withParams(at("/v1/markups/{id}", markup?.id ?? ""), { org_id })).then(done);
  return (
    <Form submit={t("Save")} action={save} done={done}>
      {!markup && (
        <Field label={t("Name")} name="id" required pattern="[^\/]*[^\/ ][^\/]*" maxLength={100} />
      )}
      <div className="pair">
        <Field
          {...DECIMAL}
          label={t("Multiplier")}
          name="multiplier"
          required
          hint={t("1.25 adds a quarter to the cost.")}
          defaultValue={markup?.multiplier}
        />
        <Field label={t("In force from")} name="since" type="date" required defaultValue={since} />
      </div>
      {named.map((of) => (
        <IdField
          key={of}
          many
          of={of}
          name={of}
          label={dimensionName(of)}
          hint={t("Left empty, it applies to all.")}
          initial={markup?.where?.[of]}
        />
      ))}
      <Pick<Dimension | "">
        label={t("Only for")}
        state={["", (of) => of && setNamed([...named, of])]}
        options={[
          ["", t(named.length ? "No further condition" : "Every call")],
          ...offered
            .filter((of) => !named.includes(of))
            .map((of): [Dimension, string] => [of, dimensionName(of)]),
        ]}
      />
      {markup && (
        <Confirm
          label={t("Remove")}
          title={markup.id}
          submit={t("Remove the markup")}
          action={remove}
        >
          {t("Calls that are already booked keep their amounts, unless you reprice them.")}
        </Confirm>
      )}
    </Form>
  );
}

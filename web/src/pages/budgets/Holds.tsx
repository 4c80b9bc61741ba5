import { at, send, withParams } from "../../api/client";
import { usePage } from "../../api/queries";
import type { Schema } from "../../api/types";
import { Card } from "../../parts/Card";
import { timeColumn } from "../../parts/columns";
import { Confirm } from "../../parts/Dialog";
import { Loaded } from "../../parts/Loaded";
import { Table } from "../../parts/Table";
import { useNames } from "../../state/names";
import { useOrg, useViewer } from "../../state/viewer";
import { t } from "../../text/language";
import { money } from "../../text/money";

type Row = Schema["HoldItem"];

export function Holds() {
  const [org_id, nameOf, { role }] = [useOrg(), useNames(), useViewer()];
  const { query, paging } = usePage(
    "/v1/holds",
    { org_id, limit: 10 },
    { refetchInterval: 10_000 },
  );
  // A user cannot read the directory, so their keys' names come from their own list.
  const own = usePage("/v1/keys", { org_id }, { enabled: role === "user" }).query.data?.items;
  const keyOf = ({ key }: Row) => own?.find(({ id }) => id === key)?.name || nameOf("key", key);
  if (!(query.error || query.data?.items.length || paging.previous)) return null;
  const person = { title: t("Person"), value: (row: Row) => nameOf("account", row.account_id) };
  const release = (row: Row) => (
    <Confirm
      label={t("Release")}
      title={`${person.value(row)} · ${row.model || row.endpoint}`}
      submit={t("Release the hold")}
      action={() => send("DELETE", withParams(at("/v1/holds/{id}", row.id), { org_id }))}
    >
      {t(
        "Releasing gives {amount} back to the budgets, and books nothing. If the call's usage comes later, it is still charged, and may pass a limit.",
        { amount: money(row.held_micros) },
      )}
    </Confirm>
  );
  return (
    <Card
      title={t("Holds")}
      note={t(
        "A call whose cost is not known yet holds the most that it may cost. That counts against budgets until the call is measured or the period ends, but it is not spend.",
      )}
    >
      <Loaded query={query}>
        {({ items }) => (
          <Table<Row>
            label={t("Holds")}
            rows={items}
            paging={paging}
            columns={[
              timeColumn(t("Time"), (row) => row.occurred_at),
              ...(role === "user" ? [] : [person]),
              { title: t("Key"), value: keyOf, minor: true },
              { title: t("Model"), value: (row) => row.model, minor: role !== "user" },
              { title: t("Endpoint"), value: (row) => row.endpoint, minor: true },
              { title: t("Held"), value: (row) => row.held_micros, numeric: true },
              ...(role === "user" || role === "viewer"
                ? []
                : [{ title: t("Actions"), cell: release }]),
            ]}
          />
        )}
      </Loaded>
    </Card>
  );
}

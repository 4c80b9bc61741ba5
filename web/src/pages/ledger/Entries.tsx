import { usePage } from "../../api/queries";
import type { Schema } from "../../api/types";
import { Card } from "../../parts/Card";
import { Select, Switch } from "../../parts/Choice";
import { exactColumn, timeColumn } from "../../parts/columns";
import { Export } from "../../parts/Export";
import { Loaded } from "../../parts/Loaded";
import { Table } from "../../parts/Table";
import { linkTo, useChoice } from "../../state/location";
import { useNames } from "../../state/names";
import { useSelection, useViewer } from "../../state/viewer";
import { t, word } from "../../text/language";

const BASES = { booked: "Booked", occurred: "Occurred" } as const;
const KINDS = {
  all: "All",
  charge: "Charge",
  late_settlement: "Late settlement",
  correction: "Correction",
  refund: "Refund",
  topup: "Top-up",
  adjustment: "Adjustment",
} as const;

const isMarkedUp = (entry: Schema["EntryItem"]) =>
  entry.kind !== "refund" && (entry.cost_micros ?? 0n) !== entry.spend_delta_micros;

export function Entries() {
  const [basis, kind] = [useChoice("basis", BASES, "booked"), useChoice("kind", KINDS, "all")];
  const params = {
    ...useSelection().selection,
    basis: basis[0],
    kind: kind[0] === "all" ? undefined : kind[0],
  };
  const [{ query, paging }, nameOf] = [usePage("/v1/ledger/entries", params), useNames()];
  const { shows_margin } = useViewer();
  const cost = exactColumn<Schema["EntryItem"]>(
    t("Cost"),
    (entry) => entry.cost_micros ?? 0n,
    true,
  );
  const other = basis[0] === "booked" ? "occurred" : "booked";
  return (
    <Card
      title={t("Entries")}
      actions={
        <>
          <Switch label={t("Time")} choices={BASES} state={basis} />
          <Select label={t("Kind")} choices={KINDS} state={kind} />
          <Export path="/v1/exports/ledger" params={params} />
        </>
      }
    >
      <Loaded query={query} tall>
        {({ items }) => (
          <Table<Schema["EntryItem"]>
            label={t("Entries")}
            rows={items}
            paging={paging}
            link={(entry) =>
              linkTo(entry.event_id ? { event: entry.entry_id } : { account: entry.account_id })
            }
            columns={[
              timeColumn(t(BASES[basis[0]]), (entry) => entry[`${basis[0]}_at`]),
              timeColumn(t(BASES[other]), (entry) => entry[`${other}_at`], true),
              { title: t("Kind"), value: (entry) => word(entry.kind) },
              {
                title: t("Person"),
                value: (entry) => nameOf("account", entry.account_id),
              },
              { title: t("Reason"), value: (entry) => entry.reason, minor: true },
              exactColumn(t("Spend"), (entry) => entry.spend_delta_micros, true),
              ...(shows_margin && items.some(isMarkedUp) ? [cost] : []),
              exactColumn(t("Change in balance"), (entry) => entry.balance_delta_micros),
            ]}
          />
        )}
      </Loaded>
    </Card>
  );
}

import { usePage } from "../../api/queries";
import type { Schema } from "../../api/types";
import { Card } from "../../parts/Card";
import { countColumn, timeColumn } from "../../parts/columns";
import { Gauge } from "../../parts/Gauge";
import { Loaded } from "../../parts/Loaded";
import { Table } from "../../parts/Table";
import { useNames } from "../../state/names";
import { useOrg } from "../../state/viewer";
import { t } from "../../text/language";

type Row = Schema["Snapshot"] & { window?: Schema["Window"] };

export function Quotas() {
  const nameOf = useNames();
  const { query, paging } = usePage("/v1/quotas", { org_id: useOrg() });
  const rowsOf = (snapshot: Schema["Snapshot"]): Row[] =>
    snapshot.windows?.length
      ? snapshot.windows.map((window) => ({ ...snapshot, window }))
      : [snapshot];
  return (
    <Card
      title={t("Quotas")}
      note={t("What each upstream last said, whatever the range and the filters.")}
    >
      <Loaded query={query}>
        {({ items }) => (
          <Table<Row>
            csv="quotas"
            label={t("Quotas")}
            rows={items.flatMap(rowsOf)}
            paging={paging}
            empty={t("No upstream has reported a quota.")}
            columns={[
              { title: t("Upstream"), value: (row) => nameOf("upstream", row.upstream) },
              { title: t("Plan"), value: (row) => row.plan, minor: true },
              { title: t("Allowance"), value: (row) => row.window?.name },
              {
                title: t("Used"),
                value: usedShare,
                cell: (row) => <Gauge share={usedShare(row)} />,
              },
              countColumn(t("Left"), (row) => row.window?.remaining, true),
              timeColumn(t("Resets"), (row) => row.window?.resets_at ?? null, true),
              timeColumn(t("Seen"), (row) => row.observed_at, true),
            ]}
          />
        )}
      </Loaded>
    </Card>
  );
}

function usedShare({ window }: Row) {
  if (window?.used_percent != null) return window.used_percent / 100;
  return window?.limit && window.remaining != null ? 1 - window.remaining / window.limit : null;
}

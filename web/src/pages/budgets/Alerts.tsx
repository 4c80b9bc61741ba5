import { usePage } from "../../api/queries";
import type { Schema } from "../../api/types";
import { Card } from "../../parts/Card";
import { timeColumn } from "../../parts/columns";
import { Loaded } from "../../parts/Loaded";
import { Table } from "../../parts/Table";
import { useOrg, useViewer } from "../../state/viewer";
import { deliveryProblem, sentenceOf } from "../../text/alerts";
import { t, word } from "../../text/language";
import { Channels } from "./Channels";

type Row = Schema["AlertItem"];

export function Alerts() {
  const { query, paging } = usePage("/v1/alerts", { org_id: useOrg(), limit: 20 });
  const deliveries = (row: Row) =>
    row.deliveries.map(({ channel_id, state, problem }) => (
      <span
        key={channel_id}
        className={problem ? "badge warn" : "badge"}
        title={deliveryProblem(problem)}
      >
        {channel_id}: {word(state)}
      </span>
    ));
  const message = (row: Row) => (
    <span className="wraps">
      {!!row.data.is_test && <span className="badge">{t("Test")}</span>} {sentenceOf(row)}
    </span>
  );
  return (
    <>
      {useViewer().role !== "viewer" && <Channels />}
      <Card
        title={t("Alerts")}
        note={t("Budgets always alert. The other kinds begin once there is a channel.")}
      >
        <Loaded query={query}>
          {({ items }) => (
            <Table<Row>
              label={t("Alerts")}
              rows={items}
              paging={paging}
              empty={t("There are none.")}
              columns={[
                timeColumn(t("Time"), (row) => row.created_at),
                { title: t("Alert"), value: sentenceOf, cell: message },
                {
                  title: t("Channels"),
                  value: (row) => row.deliveries.length,
                  cell: deliveries,
                  minor: true,
                },
              ]}
            />
          )}
        </Loaded>
      </Card>
    </>
  );
}

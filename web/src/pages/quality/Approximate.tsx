import { useGet } from "../../api/queries";
import type { Schema } from "../../api/types";
import { Card } from "../../parts/Card";
import { linkedColumn } from "../../parts/columns";
import { Table } from "../../parts/Table";
import { freshLinkTo } from "../../state/location";
import { useNames } from "../../state/names";
import { ALL_TIME } from "../../state/range";
import { useOrg } from "../../state/viewer";
import { doubtsIn } from "../../text/doubts";
import { t } from "../../text/language";
import { Reprice } from "../settings/Repricing";

const MODELS_MAX = 10;

export function Approximate() {
  const params = {
    org_id: useOrg(),
    ...ALL_TIME,
    by: "model",
    sort: "approximate",
    limit: MODELS_MAX,
  };
  const nameOf = useNames();
  const rows = useGet("/v1/stats/analysis", params).data?.rows.filter((row) => row.approximate);
  if (!rows?.length) return null;
  return (
    <Card
      title={t("Approximate amounts")}
      note={t("They are in the totals, but may be off. Set a price, and then reprice them.")}
      actions={<Reprice />}
    >
      <Table<Schema["AnalysisRow"]>
        label={t("Approximate amounts")}
        rows={rows}
        columns={[
          { title: t("Model"), value: (row) => nameOf("model", row.model) },
          {
            title: t("The latest reason"),
            cell: (row) => <LatestReason model={row.model ?? ""} />,
          },
          linkedColumn(
            t("Requests"),
            (row) => row.approximate,
            ({ model }) => freshLinkTo("requests", { model, only: "approximate", ...ALL_TIME }),
          ),
        ]}
      />
    </Card>
  );
}

function LatestReason({ model }: { model: string }) {
  const params = { org_id: useOrg(), ...ALL_TIME, model, only: "approximate", limit: 1 };
  const latest = useGet("/v1/stats/events", params).data?.items[0];
  return <span className="wraps">{doubtsIn(latest?.approximate_reason ?? "")}</span>;
}

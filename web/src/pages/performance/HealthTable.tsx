import type { Schema } from "../../api/types";
import { countColumn, durationColumn, linkedColumn, rateColumn } from "../../parts/columns";
import { Table } from "../../parts/Table";
import { DIMENSIONS } from "../../state/dimensions";
import { linkTo } from "../../state/location";
import { useNames } from "../../state/names";
import { t, word } from "../../text/language";

type Row = Schema["RequestHealth"];

interface Props {
  by: "upstream" | "model";
  rows: Row[];
  timings: Schema["Timings"][];
}

export function HealthTable({ by, rows, timings }: Props) {
  const [nameOf, timingsOf] = [useNames(), new Map(timings.map((each) => [each.id, each]))];
  const requests = (outcome?: string) => (row: Row) =>
    linkTo({ [by]: row.id, match: "execution", ...(outcome && { outcome }) }, "requests");
  const untimed = (row: Row) => Math.max(0, row.success - (timingsOf.get(row.id)?.samples ?? 0));
  const commonest = (row: Row) =>
    Object.entries(row.error_classes).sort(([, a], [, b]) => b - a)[0];
  return (
    <Table<Row>
      sortable
      csv="health"
      label={t("Health")}
      rows={rows}
      link={(row) => linkTo({ [by]: row.id })}
      columns={[
        { title: t(DIMENSIONS[by]), value: (row) => nameOf(by, row.id) },
        linkedColumn(t("Attempts"), (row) => row.executions, requests(), true),
        linkedColumn(t("Failed"), (row) => row.failed_executions, requests("failed"), true),
        rateColumn(t("Failure rate"), (row) => row.upstream_failure_rate),
        durationColumn(t("P95 first token"), (row) => timingsOf.get(row.id)?.ttft_ms.p95),
        durationColumn(t("P95 latency"), (row) => timingsOf.get(row.id)?.latency_ms.p95, true),
        ...(timings.length && rows.some(untimed) ? [countColumn(t("Not timed"), untimed)] : []),
        {
          title: t("Commonest error"),
          value: (row) => word(commonest(row)?.[0] ?? ""),
          minor: true,
        },
      ]}
    />
  );
}

import { usePage } from "../../api/queries";
import type { Schema } from "../../api/types";
import { Card } from "../../parts/Card";
import { countColumn, timeColumn } from "../../parts/columns";
import { Gauge } from "../../parts/Gauge";
import { Loaded } from "../../parts/Loaded";
import { type Column, Table } from "../../parts/Table";
import { useNames } from "../../state/names";
import { useOrg } from "../../state/viewer";
import { t } from "../../text/language";
import { count } from "../../text/numbers";
import { when } from "../../text/time";

type Row = Schema["Snapshot"] & { window?: Schema["Window"] };

const [HOUR, DAY, PLAN_ROWS_MAX] = [60, 1_440, 8];

/** The windows of flat plans that are under way. It shows nothing where there are none. */
export function PlanWindows() {
  const { query } = usePage("/v1/quotas", { org_id: useOrg(), limit: 1000 });
  const columns = useColumns();
  const rows = (query.error ? [] : (query.data?.items ?? []))
    .flatMap(rowsOf)
    .filter(
      (row) => (row.plan || minutesOf(row) >= HOUR) && row.window?.resets_at && !hasReset(row),
    );
  if (!rows.length) return null;
  const isCut = rows.length > PLAN_ROWS_MAX;
  if (isCut) rows.sort((a, b) => (usedShare(b) ?? 0) - (usedShare(a) ?? 0));
  return (
    <Card
      title={t("Plans")}
      note={t(
        isCut
          ? "The fullest windows. Performance has them all."
          : "What each provider last said, whatever the range and the filters.",
      )}
    >
      <Table<Row> label={t("Plans")} rows={rows.slice(0, PLAN_ROWS_MAX)} columns={columns} />
    </Card>
  );
}

export function Quotas() {
  const { query, paging } = usePage("/v1/quotas", { org_id: useOrg() });
  const left = (row: Row) => (hasReset(row) ? null : row.window?.remaining);
  const columns = useColumns().toSpliced(4, 0, countColumn(t("Left"), left, true));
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
            columns={columns}
          />
        )}
      </Loaded>
    </Card>
  );
}

function useColumns(): Column<Row>[] {
  const nameOf = useNames();
  return [
    { title: t("Upstream"), value: (row) => nameOf("upstream", row.upstream) },
    { title: t("Plan"), value: (row) => row.plan, minor: true },
    { title: t("Allowance"), value: allowance },
    { title: t("Used"), value: usedShare, cell: (row) => <Gauge share={usedShare(row)} /> },
    {
      title: t("Resets"),
      value: (row) => row.window?.resets_at,
      cell: (row) => (hasReset(row) ? t("Has reset") : when(row.window?.resets_at, "hour")),
    },
    timeColumn(t("Seen"), (row) => row.observed_at, true),
  ];
}

function rowsOf(snapshot: Schema["Snapshot"]): Row[] {
  const rows = snapshot.windows?.map((window) => ({ ...snapshot, window })) ?? [];
  return rows.length ? rows.sort((a, b) => minutesOf(a) - minutesOf(b)) : [snapshot];
}

function minutesOf({ window }: Row) {
  return window?.minutes ?? 0;
}

/** The names that plans give their windows say less than their lengths do. */
function allowance(row: Row) {
  const [name = "", minutes] = [row.window?.name, minutesOf(row)];
  if (name === "requests" || name === "tokens") return t(name === "tokens" ? "Tokens" : "Requests");
  if (minutes < HOUR || !/^(primary|secondary|five_hour|seven_day|(unified-)?(5h|7d))$/.test(name))
    return name;
  const isDays = minutes >= DAY;
  return t(isDays ? "{n} days" : "{n} hours", { n: count(minutes / (isDays ? DAY : HOUR)) });
}

function hasReset({ window }: Row) {
  return Date.parse(window?.resets_at ?? "") <= Date.now();
}

/** What was used of a window that has ended says nothing about the present one. */
function usedShare(row: Row) {
  const { window } = row;
  if (hasReset(row)) return null;
  if (window?.used_percent != null) return window.used_percent / 100;
  return window?.limit && window.remaining != null ? 1 - window.remaining / window.limit : null;
}

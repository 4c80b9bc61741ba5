import { useGet } from "../api/queries";
import { TimeChart } from "../charts/TimeChart";
import { Card } from "../parts/Card";
import { Caveats } from "../parts/Caveats";
import { Select } from "../parts/Choice";
import { Export } from "../parts/Export";
import { Empty, Loaded } from "../parts/Loaded";
import { Spend } from "../parts/Money";
import { Page } from "../parts/Page";
import { Stat } from "../parts/Stat";
import { linkTo, useChoice } from "../state/location";
import { useSelection, useViewer } from "../state/viewer";
import { t, word } from "../text/language";
import { compact, count, percent, ratio } from "../text/numbers";
import { RequestTable } from "./requests/RequestTable";

const PACES = { "3": "Every 3 seconds", "30": "Every 30 seconds", paused: "Paused" } as const;
const OUTCOMES = ["success", "failed", "canceled", "rejected"] as const;

export function Live() {
  const { unranged, filters } = useSelection();
  const pace = useChoice("every", PACES, "3");
  const polling = {
    refetchInterval: pace[0] !== "paused" && Number(pace[0]) * 1_000,
    waitMs: 8_000,
  };
  const query = useGet("/v1/stats/realtime", { ...unranged, minutes: 15 }, polling);
  const enabled = useViewer().has_plans && (filters.plan?.includes("subscription") ?? true);
  const ofPlans = { ...unranged, minutes: 15, plan: "subscription" };
  const onPlans = useGet("/v1/stats/realtime", ofPlans, { ...polling, enabled }).data?.totals;
  const subscription_micros = enabled ? onPlans?.amount_micros : undefined;
  const start = query.data?.start;
  const latest = useGet("/v1/stats/events", { ...unranged, limit: 20 }, polling);
  const span = start ? { start, end: undefined } : undefined;
  const requests = (match?: string) => linkTo({ ...span, match }, "requests");
  const quiet = t("No calls in the last 15 minutes.");
  return (
    <Page title={t("The last 15 minutes")} obeys="filters" span={span}>
      <div className="card">
        <Loaded query={query}>
          {({ totals, start }) => (
            <>
              <div className="stats">
                <Stat
                  lead
                  label={t("Spend")}
                  value={<Spend of={{ ...totals, subscription_micros }} bare />}
                  link={requests("execution")}
                />
                <Stat label={t("Requests")} value={count(totals.requests)} link={requests()} />
                <Stat label={t("Requests a minute")} value={count(totals.rpm)} />
                <Stat
                  label={t("Success rate")}
                  value={percent(ratio(totals.success, totals.requests))}
                />
                <Stat label={t("Tokens")} value={compact(totals.total_tokens)} />
              </div>
              <Caveats totals={totals} span={{ start, end: undefined }} />
            </>
          )}
        </Loaded>
      </div>
      <Card
        title={t("Requests by minute")}
        actions={<Select label={t("Refresh")} choices={PACES} state={pace} />}
      >
        <Loaded query={query} tall>
          {({ totals, series }) =>
            totals.requests ? (
              <TimeChart
                label={t("Requests by minute")}
                starts={series.map((bucket) => bucket.start)}
                grain="minute"
                span={span}
                unit="count"
                height={220}
                series={OUTCOMES.filter((outcome) => totals[outcome]).map((outcome) => ({
                  name: word(outcome),
                  color: outcome,
                  only: { outcome, match: "request" },
                  figures: series.map((bucket) => bucket[outcome] ?? null),
                }))}
              />
            ) : (
              <Empty>{quiet}</Empty>
            )
          }
        </Loaded>
      </Card>
      <Card
        title={t("Latest requests")}
        actions={<Export path="/v1/exports/requests" params={{ ...unranged, start }} />}
      >
        <Loaded query={latest} tall>
          {({ items }) => (
            <RequestTable
              rows={items.filter((item) => Date.parse(item.occurred_at) >= Date.parse(start ?? ""))}
              empty={quiet}
            />
          )}
        </Loaded>
      </Card>
    </Page>
  );
}

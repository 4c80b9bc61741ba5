import { useGet } from "../../api/queries";
import type { Schema } from "../../api/types";
import { colorAt } from "../../charts/style";
import { TimeChart } from "../../charts/TimeChart";
import { Card } from "../../parts/Card";
import { Switch } from "../../parts/Choice";
import { Empty, Loaded } from "../../parts/Loaded";
import { Page } from "../../parts/Page";
import { Stat } from "../../parts/Stat";
import { narrowedTo, useChoice } from "../../state/location";
import type { Grain } from "../../state/range";
import { useSelection, useViewer } from "../../state/viewer";
import { t, word } from "../../text/language";
import { count, duration, percent } from "../../text/numbers";
import { HealthTable } from "./HealthTable";
import { Quotas } from "./Quotas";
import { Scatter } from "./Scatter";

const TIMINGS = { ttft_ms: "Time to first token", latency_ms: "Latency" } as const;
const PARTS = { upstream: "Upstreams", model: "Models" } as const;

export function Performance() {
  const { selection, range } = useSelection();
  const timing = useChoice("timing", TIMINGS, "ttft_ms");
  const part = useChoice("of", PARTS, "upstream");
  const params = { ...selection, grain: range.grain, by: part[0], limit: 1000 };
  const [latency, health] = [
    useGet("/v1/stats/latency", params),
    useGet("/v1/stats/health", params),
  ];
  const { team } = useViewer();
  const untimed = latency.data && health.data && health.data.totals.success - latency.data.samples;
  const noTimings = <Empty>{t("No successful call here reported both timings.")}</Empty>;
  return (
    <Page title={t("Performance")}>
      <div className="card">
        <Loaded query={latency}>
          {(timings) => (
            <Loaded query={health}>
              {({ totals }) => <Headline timings={timings} totals={totals} />}
            </Loaded>
          )}
        </Loaded>
      </div>
      <Card
        title={t("Percentiles over time")}
        note={
          untimed && untimed > 0
            ? t("Of successful calls, within 1%. Left out, since they lack a timing: {n}.", {
                n: count(untimed),
              })
            : t("Of successful calls, within 1%.")
        }
        actions={<Switch label={t("Timing")} choices={TIMINGS} state={timing} />}
      >
        <Loaded query={latency} tall>
          {({ samples, series }) =>
            samples ? (
              <TimeChart
                label={t(TIMINGS[timing[0]])}
                starts={series.map((bucket) => bucket.start ?? "")}
                grain={range.grain}
                unit="ms"
                height={260}
                series={(["p50", "p95", "p99"] as const).map((rank, place) => ({
                  name: rank.toUpperCase(),
                  color: colorAt(place),
                  shape: "line",
                  figures: series.map((bucket) => bucket[timing[0]][rank]),
                }))}
              />
            ) : (
              noTimings
            )
          }
        </Loaded>
      </Card>
      <div className="halves">
        <Card
          title={t("First token against latency")}
          note={t("Each dot is a call. The lines are P95.")}
        >
          <Loaded query={latency} tall>
            {(answer) => (answer.samples ? <Scatter answer={answer} /> : noTimings)}
          </Loaded>
        </Card>
        <Card
          title={t("Errors by class")}
          note={t("Failed attempts, whether or not a retry succeeded.")}
        >
          <Loaded query={health} tall>
            {(answer) => <Errors answer={answer} grain={range.grain} />}
          </Loaded>
        </Card>
      </div>
      <Card title={t("Health")} actions={<Switch label={t("By")} choices={PARTS} state={part} />}>
        <Loaded query={health}>
          {({ rows }) => (
            <HealthTable by={part[0]} rows={rows} timings={latency.data?.rows ?? []} />
          )}
        </Loaded>
      </Card>
      {!team && <Quotas />}
    </Page>
  );
}

function Headline({
  timings,
  totals,
}: {
  timings: Schema["LatencyAnswer"];
  totals: Schema["RequestHealth"];
}) {
  const tail = ({ p95, p99 }: Schema["Percentiles"]) =>
    `P95 ${duration(p95)} · P99 ${duration(p99)}`;
  const outOf = (part: number, whole: number) =>
    t("{part} of {whole}", { part: count(part), whole: count(whole) });
  return (
    <div className="stats">
      <Stat
        label={t("Median first token")}
        value={duration(timings.ttft_ms.p50)}
        note={tail(timings.ttft_ms)}
      />
      <Stat
        label={t("Median latency")}
        value={duration(timings.latency_ms.p50)}
        note={tail(timings.latency_ms)}
      />
      <Stat
        label={t("Success rate")}
        value={percent(totals.success_rate)}
        note={outOf(totals.success, totals.requests)}
        link={narrowedTo({ outcome: "success" }, "requests")}
      />
      <Stat
        label={t("Failed attempts")}
        value={percent(totals.upstream_failure_rate)}
        note={outOf(totals.failed_executions, totals.executions)}
        link={narrowedTo({ outcome: "failed", match: "execution" }, "requests")}
      />
    </div>
  );
}

function Errors({
  answer: { totals, series },
  grain,
}: {
  answer: Schema["HealthAnswer"];
  grain: Grain;
}) {
  const classes = Object.entries(totals.error_classes).sort(([, a], [, b]) => b - a);
  if (!classes.length) return <Empty>{t("No attempt failed.")}</Empty>;
  return (
    <TimeChart
      label={t("Errors by class")}
      starts={series.map((bucket) => bucket.start ?? "")}
      grain={grain}
      only={{ outcome: "failed" }}
      unit="count"
      series={classes.map(([name, total], place) => ({
        name: `${word(name)} (${count(total)})`,
        color: place < 5 ? colorAt(place + 2) : colorAt(place - 5),
        figures: series.map((bucket) => bucket.error_classes[name] ?? 0),
      }))}
    />
  );
}

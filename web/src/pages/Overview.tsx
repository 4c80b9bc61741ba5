import { useGet } from "../api/queries";
import type { Schema } from "../api/types";
import { colorAt } from "../charts/style";
import { TimeChart } from "../charts/TimeChart";
import { Trend } from "../charts/Trend";
import { Card } from "../parts/Card";
import { Caveats } from "../parts/Caveats";
import { Switch } from "../parts/Choice";
import { DimensionSelect } from "../parts/DimensionSelect";
import { Empty, Loaded } from "../parts/Loaded";
import { Page } from "../parts/Page";
import { SpendStats } from "../parts/SpendStats";
import { Change, Stat } from "../parts/Stat";
import { TopList } from "../parts/TopList";
import { WhereItGoes } from "../parts/WhereItGoes";
import { WhyItChanged } from "../parts/WhyItChanged";
import type { Dimension, Measure } from "../state/dimensions";
import { MEASURES, unitOf } from "../state/dimensions";
import { linkTo, narrowedTo, useChoice } from "../state/location";
import { filterFor, useDirectory, useNames } from "../state/names";
import { usePeriods, useSelectionOf } from "../state/periods";
import { useDimensionChoice } from "../state/tags";
import { useViewer } from "../state/viewer";
import { t } from "../text/language";
import { compact, count, percent, ratio } from "../text/numbers";
import { PlanWindows } from "./performance/Quotas";

export function Overview() {
  const { query, change } = usePeriods();
  const measure = useChoice("measure", MEASURES, "amount_micros");
  const drawn = usePeriods(measure[0]).query;
  const stack = useDimensionChoice("stack", "model", "none");
  const [[by], previous] = [stack, change.error ? undefined : change.data?.previous];
  const { team } = useViewer();
  const hasTeams = useDirectory().data?.some((entry) => entry.team);
  return (
    <Page title={t("Overview")}>
      <div className="card">
        <Loaded query={query}>{(now) => <Headline now={now} previous={previous} />}</Loaded>
      </div>
      <Card
        title={t("Over time")}
        actions={
          <>
            <Switch label={t("Measure")} choices={MEASURES} state={measure} />
            <DimensionSelect optional label={t("Stack by")} state={stack} />
          </>
        }
      >
        {by === "none" ? (
          <Loaded query={drawn} tall>
            {(now) => <Trend now={now} previous={previous} measure={measure[0]} />}
          </Loaded>
        ) : (
          <Stacks key={by + measure[0]} by={by} measure={measure[0]} buckets={drawn.data?.series} />
        )}
      </Card>
      {!team && <PlanWindows />}
      <div className="halves">
        <WhyItChanged />
        <WhereItGoes />
        <TopList title={t("Models")} by="model" />
        <TopList title={t("People")} by="account" />
        <TopList title={t("Projects")} by="project" />
        {hasTeams ? (
          <TopList title={t("Teams")} by="team" />
        ) : (
          <TopList title={t("Protocols")} by="protocol" />
        )}
      </div>
    </Page>
  );
}

function Headline({ now, previous }: { now: Schema["Overview"]; previous?: Schema["Compared"] }) {
  const [{ totals }, before] = [now, previous?.totals];
  const ended = (outcome: "failed" | "canceled") => (
    <a href={totals[outcome] ? narrowedTo({ outcome }, "requests") : undefined}>
      {t(outcome === "failed" ? "{n} failed" : "{n} canceled", { n: count(totals[outcome]) })}
    </a>
  );
  return (
    <>
      <div className="stats">
        <SpendStats
          totals={totals}
          before={previous}
          link={linkTo({ match: "execution" }, "requests")}
        />
        <Stat
          label={t("Requests")}
          link={linkTo({}, "requests")}
          value={count(totals.requests)}
          note={
            <Change
              now={totals.requests}
              before={before?.requests}
              shown={count(before?.requests)}
            />
          }
        />
        <Stat
          label={t("Success rate")}
          value={percent(ratio(totals.success, totals.requests))}
          note={
            <>
              {ended("failed")} · {ended("canceled")}
            </>
          }
        />
        <Stat
          label={t("Tokens")}
          value={compact(totals.total_tokens)}
          note={
            <Change
              now={totals.total_tokens}
              before={before?.total_tokens}
              shown={compact(before?.total_tokens)}
            />
          }
        />
        <Stat
          label={t("Cache hit rate")}
          value={percent(now.cache_hit_rate)}
          note={t("{n} read from cache", { n: compact(totals.cache_read_tokens) })}
        />
      </div>
      <Caveats totals={totals} withCharts />
    </>
  );
}

interface StackProps {
  by: Dimension;
  measure: Measure;
  buckets?: Schema["Bucket"][];
}

function Stacks({ by, measure, buckets }: StackProps) {
  const { selection, range } = useSelectionOf(measure);
  const query = useGet("/ui/stacks", { ...selection, grain: range.grain, by, measure });
  const nameOf = useNames();
  const unit = unitOf(measure);
  const seriesOf = ({ id, figures }: Schema["Stack"], place: number) => {
    const filter = id === null ? undefined : filterFor(by, id);
    return {
      name: id === null ? t("All the rest") : nameOf(by, id),
      color: id === null ? "series-rest" : colorAt(place),
      figures: figures.map((digits) => (unit === "money" ? BigInt(digits) : Number(digits))),
      link: filter && linkTo(filter),
      only: filter,
    };
  };
  const hasCalls = buckets?.some((bucket) => bucket.requests);
  return (
    <Loaded query={query} tall>
      {({ starts, stacks }) =>
        stacks.length ? (
          <TimeChart
            label={t(MEASURES[measure])}
            starts={starts}
            grain={range.grain}
            series={stacks.map(seriesOf)}
            buckets={buckets}
            unit={unit}
          />
        ) : (
          <Empty>{hasCalls ? t("These requests have no such figure to draw.") : undefined}</Empty>
        )
      }
    </Loaded>
  );
}

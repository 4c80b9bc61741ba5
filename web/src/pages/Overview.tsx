import { useGet } from "../api/queries";
import type { Schema } from "../api/types";
import { colorAt } from "../charts/style";
import { TimeChart } from "../charts/TimeChart";
import { Trend } from "../charts/Trend";
import { Card } from "../parts/Card";
import { Caveats } from "../parts/Caveats";
import { Select, Switch } from "../parts/Choice";
import { Empty, Loaded } from "../parts/Loaded";
import { Spend } from "../parts/Money";
import { Page } from "../parts/Page";
import { Change, Stat } from "../parts/Stat";
import { TopList } from "../parts/TopList";
import type { Dimension, Measure } from "../state/dimensions";
import { DIMENSIONS, MEASURES, unitOf } from "../state/dimensions";
import { linkTo, useChoice } from "../state/location";
import { filterFor, useNames } from "../state/names";
import { usePeriods } from "../state/periods";
import { useSelection } from "../state/viewer";
import { t } from "../text/language";
import { money } from "../text/money";
import { compact, count, percent, ratio } from "../text/numbers";

const STACKS = { none: "Nothing", ...DIMENSIONS } as const;

export function Overview() {
  const { query, before } = usePeriods();
  const measure = useChoice("measure", MEASURES, "amount_micros");
  const stack = useChoice("stack", STACKS, "model");
  const [by] = stack;
  return (
    <Page title={t("Overview")}>
      <div className="card">
        <Loaded query={query}>{(now) => <Headline now={now} before={before?.totals} />}</Loaded>
      </div>
      <Card
        title={t("Over time")}
        actions={
          <>
            <Switch label={t("Measure")} choices={MEASURES} state={measure} />
            <Select label={t("Stack by")} choices={STACKS} state={stack} />
          </>
        }
      >
        {by === "none" ? (
          <Loaded query={query} tall>
            {(now) => <Trend now={now} before={before} measure={measure[0]} />}
          </Loaded>
        ) : (
          <Stacks key={by + measure[0]} by={by} measure={measure[0]} buckets={query.data?.series} />
        )}
      </Card>
      <div className="halves">
        <TopList title={t("Models")} by="model" />
        <TopList title={t("People")} by="account" />
        <TopList title={t("Projects")} by="project" />
        <TopList title={t("Protocols")} by="protocol" />
      </div>
    </Page>
  );
}

function Headline({ now, before }: { now: Schema["Overview"]; before?: Schema["Totals"] }) {
  const { totals } = now;
  const link = linkTo({}, "requests");
  return (
    <>
      <div className="stats">
        <Stat
          lead
          label={t("Spend")}
          link={link}
          value={<Spend of={totals} bare />}
          note={
            before && (
              <Change
                now={totals.amount_micros}
                before={before.amount_micros}
                shown={money(before.amount_micros)}
              />
            )
          }
        />
        <Stat
          label={t("Requests")}
          link={link}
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
          link={linkTo({ outcome: "failed" }, "requests")}
          value={percent(ratio(totals.success, totals.requests))}
          note={t("{failed} failed, {canceled} canceled", {
            failed: count(totals.failed),
            canceled: count(totals.canceled),
          })}
        />
        <Stat
          label={t("Tokens")}
          link={link}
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
          link={link}
          value={percent(now.cache_hit_rate)}
          note={t("{n} read from cache", { n: compact(totals.cache_read_tokens) })}
        />
      </div>
      <Caveats totals={totals} />
    </>
  );
}

interface StackProps {
  by: Dimension;
  measure: Measure;
  buckets?: Schema["Bucket"][];
}

function Stacks({ by, measure, buckets }: StackProps) {
  const { selection, range } = useSelection();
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

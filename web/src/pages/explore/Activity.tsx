import { useGet } from "../../api/queries";
import type { Schema } from "../../api/types";
import { Heatmap, type Square, weekdayName } from "../../charts/Heatmap";
import { Card } from "../../parts/Card";
import { DrawnPlan } from "../../parts/Caveats";
import { Switch } from "../../parts/Choice";
import { Empty, Loaded } from "../../parts/Loaded";
import { MEASURES, type Measure, unitOf } from "../../state/dimensions";
import { linkTo, useChoice } from "../../state/location";
import { useSelectionOf } from "../../state/periods";
import { bucketParams } from "../../state/range";
import { t } from "../../text/language";
import { addDays, dateAt, weekdayOf, when } from "../../text/time";
import { plus } from "../../text/units";

const HOURLY_DAYS_MAX = 91;

export function Activity() {
  const choice = useChoice("measure", MEASURES, "amount_micros");
  const [measure, today] = [choice[0], dateAt(Date.now())];
  const { unranged, selection, range } = useSelectionOf(measure);
  const isCut = range.days > HOURLY_DAYS_MAX;
  const end = [range.span.end?.slice(0, 10) ?? "9", addDays(today, 1)].sort()[0] ?? today;
  const lastPart = isCut ? { start: addDays(end, -HOURLY_DAYS_MAX), end } : {};
  const hours = useGet("/v1/stats/activity", { ...selection, ...lastPart, grain: "hour" });
  const days = useGet("/v1/stats/activity", {
    ...unranged,
    start: addDays(today, -364),
    grain: "day",
  });
  return (
    <>
      <p className="caveats">
        <DrawnPlan />
      </p>
      <Card
        title={t("By hour of the week")}
        note={
          isCut ? t("The last 13 weeks of the range.") : t("The whole range, laid over one week.")
        }
        actions={<Switch label={t("Measure")} choices={MEASURES} state={choice} />}
      >
        <Loaded query={hours}>
          {({ series, totals }) =>
            totals[measure] ? <Week series={series} measure={measure} /> : <Empty />
          }
        </Loaded>
      </Card>
      <Card title={t("By day")} note={t("The last 12 months, whatever the range.")}>
        <Loaded query={days}>
          {({ series, totals }) =>
            totals[measure] ? <Year series={series} measure={measure} /> : <Empty />
          }
        </Loaded>
      </Card>
    </>
  );
}

interface Props {
  series: Schema["Bucket"][];
  measure: Measure;
}

function Week({ series, measure }: Props) {
  const hours = Array.from({ length: 24 }, (_, hour) => `${String(hour).padStart(2, "0")}:00`);
  const squares: Square[] = Array.from({ length: 7 * 24 }, (_, place) => {
    const [weekday, column] = [Math.floor(place / 24), place % 24];
    return { weekday, column, name: `${weekdayName(weekday)} ${hours[column]}`, figure: null };
  });
  for (const { start, [measure]: figure } of series) {
    const square = squares[24 * weekdayOf(start.slice(0, 10)) + Number(start.slice(11, 13))];
    if (square) square.figure = plus(square.figure, figure ?? null);
  }
  const headings = hours.map((text, hour) => (hour % 3 ? "" : text));
  return (
    <Heatmap
      label={t("By hour of the week")}
      squares={squares}
      headings={headings}
      unit={unitOf(measure)}
    />
  );
}

function Year({ series, measure }: Props) {
  const offset = weekdayOf(series[0]?.start.slice(0, 10) ?? "");
  const headings: string[] = Array(Math.ceil((series.length + offset) / 7)).fill("");
  const squares = series.map(({ start, [measure]: figure }, place): Square => {
    const [date, column] = [start.slice(0, 10), Math.floor((place + offset) / 7)];
    if (date.endsWith("-01") && column < headings.length - 1)
      headings[column] = when(date, "month");
    const link = linkTo(bucketParams(start, "day"), "overview");
    return { weekday: weekdayOf(date), column, name: date, figure: figure ?? null, link };
  });
  return (
    <Heatmap label={t("By day")} squares={squares} headings={headings} unit={unitOf(measure)} />
  );
}

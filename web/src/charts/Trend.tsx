import { useGet } from "../api/queries";
import type { Schema } from "../api/types";
import { Empty } from "../parts/Loaded";
import { MEASURES, type Measure, unitOf } from "../state/dimensions";
import { useSelectionOf } from "../state/periods";
import { t } from "../text/language";
import type { Series } from "./Stacked";
import { TimeChart } from "./TimeChart";

interface Props {
  now: Schema["Overview"];
  previous?: Schema["Compared"];
  measure: Measure;
}

export function Trend({ now, previous, measure }: Props) {
  const [{ unranged }, { start, end } = { start: undefined, end: undefined }] = [
    useSelectionOf(measure),
    previous,
  ];
  const asked = { ...unranged, start, end, grain: now.grain };
  const before = useGet("/v1/stats/overview", asked, { enabled: !!previous }).data;
  if (!now.totals.requests && !now.totals.amount_micros) return <Empty />;
  const figuresOf = ({ series }: Schema["Overview"]) =>
    now.series.map((_, place) => series[place]?.[measure] ?? null);
  const label = t(MEASURES[measure]);
  const series: Series[] = [{ name: label, color: "series-1", figures: figuresOf(now) }];
  if (before?.totals[measure]) {
    series.push({
      name: t("The period before"),
      color: "muted",
      figures: figuresOf(before),
      shape: "dashed",
    });
  }
  return (
    <TimeChart
      label={label}
      starts={now.series.map((bucket) => bucket.start)}
      grain={now.grain}
      series={series}
      buckets={now.series}
      unit={unitOf(measure)}
    />
  );
}

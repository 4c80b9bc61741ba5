import type { Schema } from "../../api/types";
import { Chart } from "../../charts/Chart";
import { paint, tooltip, valueAxis } from "../../charts/style";
import { AsTable } from "../../parts/AsTable";
import { durationColumn } from "../../parts/columns";
import { Table } from "../../parts/Table";
import { linkTo } from "../../state/location";
import { t } from "../../text/language";
import { count, duration } from "../../text/numbers";

export function Scatter({ answer }: { answer: Schema["LatencyAnswer"] }) {
  const { points, samples, ttft_ms, latency_ms } = answer;
  const label = t("First token against latency");
  const linkOf = (point?: Schema["Sample"]) => linkTo({ event: point?.event_id });
  const axis = (name: string, nameGap: number) => ({
    ...valueAxis(duration),
    type: "log",
    name,
    nameGap,
    nameLocation: "middle",
    nameTextStyle: { color: paint("muted") },
  });
  const option = () => ({
    xAxis: axis(t("Time to first token"), 28),
    yAxis: axis(t("Latency"), 48),
    tooltip: tooltip(
      "item",
      (place) => [
        points[place]?.event_id ?? "",
        [
          { name: t("Time to first token"), figure: duration(points[place]?.ttft_ms) },
          { name: t("Latency"), figure: duration(points[place]?.latency_ms) },
        ],
      ],
      (place) => linkOf(points[place]),
    ),
    series: [
      {
        type: "scatter",
        data: points.map((point) => [point.ttft_ms, point.latency_ms]),
        symbolSize: 6,
        itemStyle: { color: paint("series-1"), opacity: 0.45 },
        markLine: {
          silent: true,
          symbol: "none",
          label: { show: false },
          lineStyle: { color: paint("muted") },
          data: [{ xAxis: ttft_ms.p95 }, { yAxis: latency_ms.p95 }],
        },
      },
    ],
  });
  return (
    <>
      <Chart label={label} option={option} link={(_, place) => linkOf(points[place])} />
      <p className="legend">
        {t("{part} of {whole} calls are drawn.", {
          part: count(points.length),
          whole: count(samples),
        })}
      </p>
      <AsTable>
        <Table<Schema["Sample"]>
          sortable
          csv="timings"
          label={label}
          rows={points}
          link={linkOf}
          columns={[
            { title: t("Event"), value: (point) => point.event_id },
            durationColumn(t("Time to first token"), (point) => point.ttft_ms),
            durationColumn(t("Latency"), (point) => point.latency_ms),
          ]}
        />
      </AsTable>
    </>
  );
}

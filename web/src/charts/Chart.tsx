import { BarChart, LineChart, ScatterChart } from "echarts/charts";
import { GridComponent, MarkLineComponent, TooltipComponent } from "echarts/components";
import * as echarts from "echarts/core";
import { SVGRenderer } from "echarts/renderers";
import { useEffect, useRef } from "react";
import { go } from "../state/location";
import { usePreferences } from "../state/preferences";

echarts.use([
  BarChart,
  LineChart,
  ScatterChart,
  GridComponent,
  MarkLineComponent,
  TooltipComponent,
  SVGRenderer,
]);

interface Props {
  label: string;
  /** Called again when the theme changes. */
  option: () => echarts.EChartsCoreOption;
  link?: (series: number, point: number) => string | undefined;
  height?: number;
}

export function Chart({ label, option, link, height = 300 }: Props) {
  const box = useRef<HTMLDivElement>(null);
  const chart = useRef<echarts.ECharts>(null);
  usePreferences();
  useEffect(() => {
    const made = echarts.init(box.current, null, { renderer: "svg" });
    const observer = new ResizeObserver(() => made.resize());
    if (box.current) observer.observe(box.current);
    chart.current = made;
    return () => {
      observer.disconnect();
      made.dispose();
    };
  }, []);
  useEffect(() => {
    const textStyle = { fontFamily: getComputedStyle(document.body).fontFamily };
    const grid = { left: 2, right: 12, top: 14, bottom: 2, outerBoundsMode: "same" };
    chart.current?.setOption(
      { animation: false, textStyle, grid, ...option() },
      { replaceMerge: "series" },
    );
    chart.current?.off("click").on("click", ({ componentType, seriesIndex, dataIndex }) => {
      const target = componentType === "series" && link?.(seriesIndex ?? 0, dataIndex);
      // A tap shows the values. The chart must finish with a click before the page changes.
      if (!target || matchMedia("(hover: none)").matches) return;
      chart.current?.dispatchAction({ type: "hideTip" });
      setTimeout(() => go(target));
    });
  });
  return <div ref={box} className="chart" style={{ height }} role="img" aria-label={label} />;
}

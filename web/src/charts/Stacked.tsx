import type { Params } from "../api/types";
import { t } from "../text/language";
import { AXIS_TEXT, type Figure, figureText, plus, type Unit } from "../text/units";
import { Chart } from "./Chart";
import { categoryAxis, paint, type TipLine, tooltip, valueAxis } from "./style";

export interface Series {
  name: string;
  color: string;
  figures: Figure[];
  shape?: "line" | "dashed";
  /** Where its name in the legend leads. */
  link?: string;
  /** The filters that open its own part of a bar. */
  only?: Params;
}

interface Props {
  label: string;
  categories: string[];
  series: Series[];
  unit: Unit;
  link: (series: number, point: number) => string | undefined;
  /** Where a whole bar leads, if not where its first part does. */
  wholeLink?: (point: number) => string | undefined;
  /** What a figure leaves out. */
  remarks?: (point: number) => TipLine[];
  sideways?: boolean;
  height?: number;
}

/** Stacked bars and lines over one axis of categories. */
export function Stacked({
  label,
  categories,
  series,
  unit,
  link,
  wholeLink = (point) => link(0, point),
  remarks,
  sideways,
  height,
}: Props) {
  const describe = (point: number): [string, TipLine[]] => {
    const at = (each: Series) => each.figures[point] ?? null;
    const bars = series.filter((each) => !each.shape);
    const lines = series
      .filter((each) => each.shape || bars.length === 1 || at(each))
      .map((each) => ({ ...each, figure: figureText(at(each), unit) }));
    const total = { name: t("Total"), figure: figureText(bars.map(at).reduce(plus, null), unit) };
    return [
      categories[point] ?? "",
      [...lines, ...(bars.length > 1 ? [total] : []), ...(remarks?.(point) ?? [])],
    ];
  };
  const option = () => {
    const [names, figures] = [categoryAxis(categories), valueAxis(AXIS_TEXT[unit])];
    const cut = { ...names.axisLabel, width: innerWidth < 640 ? 100 : 190, overflow: "truncate" };
    return {
      xAxis: sideways ? figures : names,
      yAxis: sideways ? { ...names, inverse: true, axisLabel: cut } : figures,
      tooltip: tooltip("axis", describe, wholeLink),
      series: series.map(drawn),
    };
  };
  return (
    <>
      <Chart label={label} option={option} link={link} height={height} />
      {series.length > 1 && (
        <ul className="legend">
          {series.map((each) => (
            <li key={each.color + each.name}>
              <a href={each.link} title={each.name}>
                <i className={each.shape} style={{ color: `var(--${each.color})` }} />
                <span>{each.name}</span>
              </a>
            </li>
          ))}
        </ul>
      )}
    </>
  );
}

function drawn({ color, figures, shape }: Series) {
  const itemStyle = { color: paint(color) };
  if (!shape) {
    const data = figures.map((figure) => Number(figure) || null);
    return { type: "bar", stack: "all", data, itemStyle, barMaxWidth: 44, barCategoryGap: "28%" };
  }
  return {
    type: "line",
    data: figures.map((figure) => (figure === null ? null : Number(figure))),
    itemStyle,
    silent: shape === "dashed",
    symbol: shape === "dashed" ? "none" : "circle",
    symbolSize: figures.length > 100 ? 2 : 5,
    showAllSymbol: true,
    lineStyle: {
      width: shape === "dashed" ? 1.5 : 2,
      type: shape === "dashed" ? "dashed" : "solid",
    },
  };
}

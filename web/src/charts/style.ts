import { t } from "../text/language";

/** How every chart looks. Colours are named by their CSS variables, so they follow the theme. */
export function paint(variable: string) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${variable}`);
}

export function colorAt(place: number) {
  return `series-${(place % 7) + 1}`;
}

export function categoryAxis(data: string[]) {
  return {
    type: "category",
    data,
    axisLine: { lineStyle: { color: paint("line") } },
    axisTick: { show: false },
    axisLabel: { color: paint("muted"), hideOverlap: true, margin: 10 },
  };
}

export function valueAxis(formatter: (value: number) => string) {
  return {
    type: "value",
    minInterval: 1,
    splitNumber: 4,
    axisLine: { show: false },
    axisTick: { show: false },
    axisLabel: { color: paint("muted"), hideOverlap: true, formatter },
    splitLine: { lineStyle: { color: paint("line-soft") } },
  };
}

export interface TipLine {
  color?: string;
  name: string;
  figure: string;
}

/** Built of nodes, never of markup, so that a name stays text. */
export function tooltip(
  trigger: "axis" | "item",
  describe: (point: number) => [string, TipLine[]],
  link?: (point: number) => string | undefined,
) {
  type Hovered = { dataIndex: number };
  // A tap only shows the values, so without a mouse the link is among them.
  const hasLink = !!link && matchMedia("(hover: none)").matches;
  return {
    trigger,
    confine: true,
    enterable: hasLink,
    className: "tip",
    backgroundColor: paint("surface"),
    borderColor: paint("line"),
    axisPointer: { type: "shadow", shadowStyle: { color: paint("hover") } },
    formatter(hovered: Hovered | Hovered[]) {
      const point = [hovered].flat()[0]?.dataIndex ?? 0;
      const [[title, lines], href] = [describe(point), hasLink && link(point)];
      const rows = lines.map(({ color, name, figure }) => {
        const swatch = node("i");
        if (color) swatch.style.background = `var(--${color})`;
        return node("p", swatch, node("span", name), node("b", figure));
      });
      const links = href ? [Object.assign(node("a", `${t("Open")} ›`), { href })] : [];
      return node("div", node("strong", title), ...links, ...rows);
    },
  };
}

function node(tag: string, ...content: (Node | string)[]) {
  const element = document.createElement(tag);
  element.append(...content);
  return element;
}

import type { Measures, Params } from "../api/types";
import { AsTable } from "../parts/AsTable";
import { type Column, Table } from "../parts/Table";
import { linkTo } from "../state/location";
import type { Span } from "../state/range";
import { bucketParams, type Grain } from "../state/range";
import { useSelection, useViewer } from "../state/viewer";
import { t } from "../text/language";
import { count } from "../text/numbers";
import { when } from "../text/time";
import { figureText, plus, type Unit } from "../text/units";
import { type Series, Stacked } from "./Stacked";

interface Props {
  label: string;
  starts: string[];
  grain: Grain;
  series: Series[];
  unit: Unit;
  /** Each bucket's totals, to say what its spend leaves out. */
  buckets?: Measures[];
  height?: number;
  /** The range that is drawn, if that is not the page's. */
  span?: Span;
  /** The filters that open a whole bar, if it counts only some of the page's calls. */
  only?: Params;
}

/** A month or a day leads to itself. A shorter bar, or one of `only` some calls, to its requests. */
function useBucketLink(span?: Span, only?: Params) {
  const [isUser, { range }] = [useViewer().role === "user", useSelection()];
  return (start: string, grain: Grain, part?: Params) =>
    ((grain === "day" || grain === "month") && !only) || isUser
      ? linkTo({ ...bucketParams(start, grain, range.span), ...part })
      : linkTo(
          {
            ...bucketParams(start, grain, span ?? range.span),
            match: "execution",
            ...only,
            ...part,
          },
          "requests",
        );
}

export function TimeChart({ starts, grain, buckets, span, only, ...chart }: Props) {
  const { label, series, unit } = chart;
  const bucketLink = useBucketLink(span, only);
  const linkAt = (point: number) => bucketLink(starts[point] ?? "", grain);
  const isOneDay = starts[0]?.slice(0, 10) === starts.at(-1)?.slice(0, 10);
  const style = grain === "hour" && isOneDay ? "minute" : grain === "month" ? "date" : grain;
  const leftOut = (
    [
      [t("Unpriced"), "unpriced"],
      [t("Not measured"), "unmeasured"],
      [t("Pending"), "pending"],
    ] as const
  ).filter(([, measure]) => unit === "money" && buckets?.some((bucket) => bucket[measure]));
  const bars = series.filter((each) => !each.shape);
  const all: Series = {
    name: t("Total"),
    color: "",
    figures: starts.map((_, n) => bars.map((bar) => bar.figures[n] ?? null).reduce(plus, null)),
  };
  const columns: Column<number>[] = [
    {
      title: t("Time"),
      value: (n) => starts[n],
      cell: (n) => (
        <time>{when(starts[n], grain === "day" || grain === "month" ? "date" : "hour")}</time>
      ),
      total: bars.length ? t("Total") : undefined,
    },
    ...[...(bars.length > 1 ? [all] : []), ...series].map(({ name, figures, shape }) => ({
      title: name,
      value: (n: number) => figures[n],
      cell: (n: number) => figureText(figures[n] ?? null, unit),
      numeric: true,
      total: shape ? undefined : figureText(figures.reduce(plus, null), unit),
    })),
    ...leftOut.map(([title, measure]) => ({
      title,
      value: (n: number) => buckets?.[n]?.[measure],
      numeric: true,
    })),
  ];
  return (
    <>
      <Stacked
        {...chart}
        categories={starts.map((start) => when(start, style))}
        link={(part, point) => bucketLink(starts[point] ?? "", grain, series[part]?.only)}
        wholeLink={linkAt}
        remarks={(point) =>
          leftOut
            .filter(([, measure]) => buckets?.[point]?.[measure])
            .map(([name, measure]) => ({ name, figure: count(buckets?.[point]?.[measure]) }))
        }
      />
      <AsTable>
        <Table
          label={label}
          rows={[...starts.keys()]}
          columns={columns}
          link={linkAt}
          csv="series"
        />
      </AsTable>
    </>
  );
}

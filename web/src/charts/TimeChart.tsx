import type { Measures } from "../api/types";
import { AsTable } from "../parts/AsTable";
import { type Column, Table } from "../parts/Table";
import { linkTo } from "../state/location";
import { bucketParams, type Grain } from "../state/range";
import { useViewer } from "../state/viewer";
import { t } from "../text/language";
import { count } from "../text/numbers";
import { when } from "../text/time";
import { figureText, type Unit } from "../text/units";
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
}

/** A day leads to its hours, and anything shorter to its requests. */
function useBucketLink() {
  const isUser = useViewer().role === "user";
  return (start: string, grain: Grain) =>
    linkTo(bucketParams(start, grain), grain === "day" || isUser ? undefined : "requests");
}

export function TimeChart({ starts, grain, buckets, ...chart }: Props) {
  const { label, series, unit } = chart;
  const bucketLink = useBucketLink();
  const linkAt = (point: number) => bucketLink(starts[point] ?? "", grain);
  const isOneDay = starts[0]?.slice(0, 10) === starts.at(-1)?.slice(0, 10);
  const style = grain === "hour" && isOneDay ? "minute" : grain;
  const leftOut = (
    [
      [t("Unpriced"), "unpriced"],
      [t("Not measured"), "unmeasured"],
      [t("Pending"), "pending"],
    ] as const
  ).filter(([, measure]) => unit === "money" && buckets?.some((bucket) => bucket[measure]));
  const columns: Column<number>[] = [
    {
      title: t("Time"),
      value: (n) => starts[n],
      cell: (n) => when(starts[n], grain === "day" ? "date" : "hour"),
    },
    ...series.map(({ name, figures }) => ({
      title: name,
      value: (n: number) => figures[n],
      cell: (n: number) => figureText(figures[n] ?? null, unit),
      numeric: true,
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
        link={(place, point) => series[place]?.link ?? linkAt(point)}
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

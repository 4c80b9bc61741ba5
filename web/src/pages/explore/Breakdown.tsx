import { useGet } from "../../api/queries";
import type { Params, Schema } from "../../api/types";
import { Stacked } from "../../charts/Stacked";
import { colorAt } from "../../charts/style";
import { Card } from "../../parts/Card";
import { Caveats } from "../../parts/Caveats";
import { Switch } from "../../parts/Choice";
import {
  linkedColumn,
  marginColumns,
  rateColumn,
  spendColumn,
  tokenColumn,
} from "../../parts/columns";
import { DimensionSelect } from "../../parts/DimensionSelect";
import { Export } from "../../parts/Export";
import { isUsed } from "../../parts/IdField";
import { Empty, Loaded } from "../../parts/Loaded";
import { byPaid, Money, marginOf, paid, Spend } from "../../parts/Money";
import { Table } from "../../parts/Table";
import type { Dimension, Measure } from "../../state/dimensions";
import { dimensionName, MEASURES, unitOf, valueIn } from "../../state/dimensions";
import { linkTo, useChoice } from "../../state/location";
import { filterFor, useNames } from "../../state/names";
import { useDrawnPlan } from "../../state/periods";
import { useDimensionChoice } from "../../state/tags";
import { useSelection, useViewer } from "../../state/viewer";
import { t } from "../../text/language";
import { count, ratio } from "../../text/numbers";
import { type Figure, plus } from "../../text/units";

type Row = Schema["AnalysisRow"];

const ROWS_MAX = 10_000;
const BARS_MAX = 12;
const STACKS_MAX = 7;

export function Breakdown() {
  const first = useDimensionChoice("by", "model");
  const second = useDimensionChoice("then", "none", "none");
  const measure = useChoice("measure", MEASURES, "amount_micros");
  const by = second[0] === "none" || second[0] === first[0] ? [first[0]] : [first[0], second[0]];
  const params = { ...useSelection().selection, by: by.join(), plans: "apart" };
  const query = useGet("/v1/stats/analysis", {
    ...params,
    sort: measure[0],
    limit: ROWS_MAX,
  });
  return (
    <>
      <Card
        title={t("Largest first")}
        actions={
          <>
            <Switch label={t("Measure")} choices={MEASURES} state={measure} />
            <DimensionSelect label={t("By")} state={first} />
            <DimensionSelect optional label={t("Then by")} state={second} />
          </>
        }
      >
        <Loaded query={query} tall>
          {({ rows }) => <Bars rows={rows} by={by} measure={measure[0]} />}
        </Loaded>
      </Card>
      <Card
        title={t("Every row")}
        actions={
          <Export label={t("Export every figure")} path="/v1/exports/breakdown" params={params} />
        }
      >
        <Loaded query={query}>
          {(answer) => <Rows answer={answer} by={by} measure={measure[0]} />}
        </Loaded>
      </Card>
    </>
  );
}

function useRowLink(by: Dimension[]) {
  return (ids: (string | undefined)[], page?: string, more?: Params) => {
    const filters = ids.map((id, place) => filterFor(by[place] as Dimension, id));
    return linkTo(Object.assign({}, ...filters, more), page);
  };
}

function Bars({ rows, by, measure }: { rows: Row[]; by: Dimension[]; measure: Measure }) {
  const [nameOf, linkFor] = [useNames(), useRowLink(by)];
  const [first = "model", second] = by;
  const isPaid = useDrawnPlan().plan === "api" && measure === "amount_micros";
  const sum = (some: Row[]) =>
    some.reduce<Figure>((all, row) => plus(all, isPaid ? paid(row) : (row[measure] ?? null)), null);
  const largest = (group: Dimension, most: number) =>
    [...Map.groupBy(rows, (row) => valueIn(row, group))]
      .map(([id, own]) => ({ id, own, size: Number(sum(own)) }))
      .filter(({ size }) => size > 0)
      .sort((a, b) => b.size - a.size)
      .slice(0, most);
  const bars = largest(first, BARS_MAX);
  if (!bars.length) return <Empty>{t("These requests have no such figure to draw.")}</Empty>;

  const stacks = second ? largest(second, STACKS_MAX).map(({ id }) => id) : [];
  const figuresOf = (belongs: (id: string) => boolean) =>
    bars.map(({ own }) => sum(own.filter((row) => belongs(second ? valueIn(row, second) : ""))));
  const series = stacks.map((id, place) => {
    const filter = filterFor(second as Dimension, id);
    const figures = figuresOf((each) => each === id);
    return {
      name: nameOf(second as Dimension, id),
      color: colorAt(place),
      figures,
      link: linkTo(filter) as string | undefined,
    };
  });
  const rest = figuresOf((id) => !stacks.includes(id));
  if (rest.some(Boolean)) {
    const [name, color] = second
      ? [t("All the rest"), "series-rest"]
      : [t(MEASURES[measure]), colorAt(0)];
    series.push({ name, color, figures: rest, link: undefined });
  }
  return (
    <Stacked
      sideways
      label={t(MEASURES[measure])}
      categories={bars.map(({ id }) => nameOf(first, id))}
      series={series}
      unit={unitOf(measure)}
      height={50 + 34 * bars.length}
      wholeLink={(bar) => linkFor([bars[bar]?.id])}
      link={(place, bar) =>
        second && place >= stacks.length
          ? undefined
          : linkFor([bars[bar]?.id, ...stacks.slice(place, place + 1)])
      }
    />
  );
}

function Rows({
  answer: { rows, totals, other },
  by,
  measure,
}: {
  answer: Schema["Analysis"];
  by: Dimension[];
  measure: Measure;
}) {
  const [nameOf, linkFor] = [useNames(), useRowLink(by)];
  const hasMargin = useViewer().shows_margin && rows.some((row) => marginOf(row));
  const idsOf = (row: Row) => by.map((group) => valueIn(row, group));
  const requests = (more?: Params) => (row: Row) => linkFor(idsOf(row), "requests", more);
  const prompt = (row: Row) => (row.total_tokens ?? 0) - (row.output_tokens ?? 0);
  return (
    <>
      <p className="total">
        {t("Total")}{" "}
        <strong>
          <Spend of={totals} bare />
        </strong>
        {hasMargin && (
          <span>
            {t("Margin")} <Money micros={marginOf(totals)} />
          </span>
        )}
        {!!other.requests &&
          t("Only the first {n} rows are listed; the export has them all.", { n: count(ROWS_MAX) })}
      </p>
      <Caveats totals={totals} withCharts />
      <Table<Row>
        sortable
        label={t("Every row")}
        csv="breakdown"
        rows={rows.filter(isUsed).sort(measure === "amount_micros" ? byPaid : () => 0)}
        link={(row) => linkFor(idsOf(row))}
        columns={[
          ...by.map((group) => ({
            title: dimensionName(group),
            value: (row: Row) => nameOf(group, valueIn(row, group)),
          })),
          spendColumn(),
          ...(hasMargin ? marginColumns<Row>() : []),
          rateColumn(
            t("Share"),
            (row) => (paid(row) ? ratio(Number(paid(row)), Number(paid(totals))) : null),
            true,
          ),
          linkedColumn(t("Requests"), (row) => row.requests, requests(), hasMargin),
          linkedColumn(t("Failed"), (row) => row.failed, requests({ outcome: "failed" }), true),
          linkedColumn(
            t("Not measured"),
            (row) => row.unmeasured,
            requests({ only: "unmeasured" }),
            true,
          ),
          tokenColumn(t("Prompt tokens"), prompt, true),
          rateColumn(t("Cache hit rate"), (row) => ratio(row.cache_read_tokens, prompt(row)), true),
          tokenColumn(t("Output"), (row) => row.output_tokens, true),
        ]}
      />
    </>
  );
}

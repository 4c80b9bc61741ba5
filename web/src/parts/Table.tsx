import { type MouseEvent, type ReactNode, useState } from "react";
import { type Cell, saveCsv } from "../api/files";
import type { Paging } from "../api/queries";
import { go, linkTo, useLocation } from "../state/location";
import { fromEnglish, inEnglish, t } from "../text/language";
import { count, UNKNOWN } from "../text/numbers";
import { Empty } from "./Loaded";
import { Money } from "./Money";

/** `value` is sorted and exported; `cell` is shown in its place. With no value, it is an action. */
export interface Column<Row> {
  title: string;
  value?: (row: Row) => Cell;
  cell?: (row: Row) => ReactNode;
  numeric?: boolean;
  /** Left out on a phone. */
  minor?: boolean;
  /** For a last line, which stays below however the rows are sorted. */
  total?: ReactNode;
}

interface Props<Row> {
  label: string;
  rows: Row[];
  columns: Column<Row>[];
  link?: (row: Row) => string | undefined;
  rowClass?: (row: Row) => string | undefined;
  sortable?: boolean;
  paging?: Paging;
  /** The name of the file, if the rows can be saved as they are shown. */
  csv?: string;
  empty?: string;
  /** Shows every row at once, so that it can be printed. */
  whole?: boolean;
}

const ROWS_AT_A_TIME = 100;
const TIME = /^\d{4}-\d\d-\d\dT/;

export function Table<Row>(props: Props<Row>) {
  const { label, columns, link, paging, csv } = props;
  const sorts = useLocation().params.getAll("sort");
  const own = props.sortable ? sorts.map(sortIn).find((each) => each.table === label) : undefined;
  const order = own && columns.some(({ title }) => title === own.title) ? own : undefined;
  const [shown, setShown] = useState(props.whole ? Infinity : ROWS_AT_A_TIME);
  if (!props.rows.length && !paging?.previous) return <Empty>{props.empty}</Empty>;

  const key = columns.find((column) => column.title === order?.title)?.value;
  const rows = key ? sorted(props.rows, key, order?.down ? -1 : 1) : props.rows;
  const sortBy = (column: Column<Row>) => {
    const down = column.title === order?.title ? !order.down : column.numeric;
    const others = sorts.filter((each) => sortIn(each).table !== label);
    const sort = `${inEnglish(label)}~${down ? "-" : ""}${inEnglish(column.title)}`;
    go(linkTo({ sort: [...others, sort] }));
  };
  const exported = columns.filter((column) => column.value);
  const saved = () => [
    exported.map((column) => column.title),
    ...rows.map((row) => exported.map((column) => column.value?.(row))),
  ];
  return (
    <>
      {/* biome-ignore lint/a11y: what scrolls must be reachable by keyboard */}
      <div className="scroller" tabIndex={0} role="group" aria-label={label}>
        <table>
          <thead>
            <tr>
              {columns.map((column) => {
                const direction = order?.down ? "descending" : "ascending";
                return (
                  <th
                    key={column.title}
                    scope="col"
                    className={classOf(column)}
                    aria-sort={order?.title === column.title ? direction : undefined}
                  >
                    {props.sortable && column.value ? (
                      <button type="button" onClick={() => sortBy(column)}>
                        {column.title}
                      </button>
                    ) : (
                      <span className={column.value ? undefined : "unseen"}>{column.title}</span>
                    )}
                  </th>
                );
              })}
            </tr>
          </thead>
          <tbody>
            {rows.slice(0, shown).map((row, place) => (
              <TableRow
                key={place}
                row={row}
                columns={columns}
                target={link?.(row)}
                className={props.rowClass?.(row)}
              />
            ))}
          </tbody>
          {columns.some((column) => column.total) && (
            <tfoot>
              <tr>
                {columns.map((column) => (
                  <td key={column.title} className={classOf(column)}>
                    {column.total}
                  </td>
                ))}
              </tr>
            </tfoot>
          )}
        </table>
      </div>
      <div className="table-foot">
        {csv && (
          <button type="button" className="quiet" onClick={() => saveCsv(csv, saved())}>
            {t("Export CSV")}
          </button>
        )}
        {rows.length > shown && (
          <button type="button" onClick={() => setShown(shown * 5)}>
            {t("Show more of {n}", { n: count(rows.length) })}
          </button>
        )}
        {paging && (paging.previous || paging.next) && <Pager {...paging} />}
      </div>
    </>
  );
}

/** A sort is in the address as `table~column`, with a minus before a column that descends. */
function sortIn(sort: string) {
  const [, table = "", minus, title = ""] = /^(.*?)~(-?)(.*)$/.exec(sort) ?? [];
  return { table: fromEnglish(table), title: fromEnglish(title), down: !!minus };
}

interface RowProps<Row> {
  row: Row;
  columns: Column<Row>[];
  target?: string;
  className?: string;
}

function TableRow<Row>({ row, columns, target, className }: RowProps<Row>) {
  const follow = (event: MouseEvent) => {
    const isOwn = (event.target as Element).closest("a, button, summary");
    if (target && !isOwn && getSelection()?.isCollapsed !== false) go(target);
  };
  return (
    // The first cell holds the same link, for the keyboard.
    <tr className={target ? "linked" : className} onClick={follow}>
      {columns.map((column, place) => {
        const value = column.value?.(row);
        const content = column.cell ? column.cell(row) : plain(value);
        // Two names often differ only at their ends, so one that is too long wraps and is not cut.
        const isLong = typeof value === "string" && value.length > 24 && !TIME.test(value);
        return (
          <td key={column.title} className={`${classOf(column)}${isLong ? " long" : ""}`}>
            {target && place === 0 ? <a href={target}>{content}</a> : content}
          </td>
        );
      })}
    </tr>
  );
}

function Pager({ number, previous, next }: Paging) {
  return (
    <div className="controls">
      <button type="button" disabled={!previous} onClick={previous}>
        {t("Previous")}
      </button>
      <span className="muted">{t("Page {n}", { n: count(number) })}</span>
      <button type="button" disabled={!next} onClick={next}>
        {t("Next")}
      </button>
    </div>
  );
}

function plain(value: Cell) {
  if (typeof value === "bigint") return <Money micros={value} />;
  return typeof value === "number" ? count(value) : value || UNKNOWN;
}

function classOf({ numeric, minor, value }: Column<never>) {
  return [numeric && "numeric", minor && "minor", !value && "action"].filter(Boolean).join(" ");
}

/** What is unknown goes last, either way. */
function sorted<Row>(rows: Row[], key: (row: Row) => Cell, sign: number) {
  const { compare } = new Intl.Collator(undefined, { numeric: true });
  return rows.toSorted((rowA, rowB) => {
    const [a, b] = [key(rowA), key(rowB)];
    if (a == null || b == null) return Number(a == null) - Number(b == null);
    if (typeof a === "string" || typeof b === "string") return sign * compare(`${a}`, `${b}`);
    return sign * (Number(a > b) - Number(a < b));
  });
}

/** Columns that several tables share. */
import type { Measures } from "../api/types";
import { t } from "../text/language";
import { compact, count, duration, percent, UNKNOWN } from "../text/numbers";
import { when } from "../text/time";
import { Money, marginOf, paid, Spend, unknownSpend } from "./Money";
import type { Column } from "./Table";

type Known = number | null | undefined;

function numbers(show: (value: Known) => string) {
  return <Row,>(title: string, value: (row: Row) => Known, minor = false): Column<Row> => ({
    title,
    value,
    cell: (row) => show(value(row)),
    numeric: true,
    minor,
  });
}

export const countColumn = numbers(count);
export const tokenColumn = numbers(compact);
export const rateColumn = numbers(percent);
export const durationColumn = numbers(duration);

export function timeColumn<Row>(
  title: string,
  value: (row: Row) => string | null,
  minor = false,
): Column<Row> {
  return { title, value, cell: (row) => when(value(row)), minor };
}

export function exactColumn<Row>(
  title: string,
  value: (row: Row) => bigint,
  minor = false,
): Column<Row> {
  return { title, value, cell: (row) => <Money micros={value(row)} exact />, numeric: true, minor };
}

export function spendColumn<Row extends Measures>(): Column<Row> {
  return {
    title: t("Spend"),
    value: (row) => (unknownSpend(row) ? null : paid(row)),
    cell: (row) => <Spend of={row} />,
    numeric: true,
  };
}

/** Like spend, they leave out what subscriptions covered. */
export function marginColumns<Row extends Measures>(): Column<Row>[] {
  const column = (title: string, of: (row: Row) => bigint, minor: boolean): Column<Row> => ({
    title,
    value: (row) => (unknownSpend(row) && !of(row) ? null : of(row)),
    cell: (row) => (unknownSpend(row) && !of(row) ? UNKNOWN : <Money micros={of(row)} />),
    numeric: true,
    minor,
  });
  const cost = (row: Row) => paid(row) - marginOf(row);
  return [column(t("Cost"), cost, true), column(t("Margin"), marginOf, false)];
}

/** A count that leads to the requests behind it. */
export function linkedColumn<Row>(
  title: string,
  value: (row: Row) => Known,
  link: (row: Row) => string | undefined,
  minor = false,
): Column<Row> {
  const cell = (row: Row) => <a href={value(row) ? link(row) : undefined}>{count(value(row))}</a>;
  return { title, value, cell, numeric: true, minor };
}

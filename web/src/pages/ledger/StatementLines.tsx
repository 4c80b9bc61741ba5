import type { Schema } from "../../api/types";
import { Money } from "../../parts/Money";
import { type Column, Table } from "../../parts/Table";
import { type Dimension, dimensionName } from "../../state/dimensions";
import { useNames } from "../../state/names";
import { t, word } from "../../text/language";
import { count } from "../../text/numbers";

type Line = Omit<Schema["StatementLine"], "kind"> & {
  kind: Schema["StatementLine"]["kind"] | "rounding" | "subtotal";
};

const CENT = 10_000n;
const DOUBTS = ["unpriced", "approximate", "unmeasured", "pending"] as const;
const TOKENS = ["input", "cache_read", "cache_write", "output"] as const;

const spendOf = (line: Line) => BigInt(line.spend_cents ?? 0) * CENT;
const sum = (parts: bigint[]) => parts.reduce((total, part) => total + part, 0n);

/** Half to even, as the server rounds. */
function toCents(micros: bigint): bigint {
  if (micros < 0n) return -toCents(-micros);
  const [cents, rest] = [micros / CENT, micros % CENT];
  return (cents + (rest + (cents % 2n) > CENT / 2n ? 1n : 0n)) * CENT;
}

/** Balances in whole cents that agree with the spend beside them, and still add up. */
function inCents(lines: Line[]) {
  const fixed = sum(lines.filter((line) => line.kind === "fixed").map(spendOf));
  let running = 0n;
  return lines.flatMap((line): Line[] => {
    const apart = line.kind === "total" && line.plan === "api" ? fixed : 0n;
    const spent = line.kind === "fixed" ? 0n : spendOf(line) - apart;
    const balance_micros = line.spend_cents == null ? toCents(line.balance_micros) : -spent;
    const [rounded, rest] = [{ ...line, balance_micros }, balance_micros - running];
    running = line.kind === "opening_balance" ? balance_micros : running + balance_micros;
    if (line.kind !== "closing_balance" || !rest) return [rounded];
    return [{ ...line, kind: "rounding", balance_micros: rest }, rounded];
  });
}

/** What a group owes, where that is on several lines. */
function withSubtotals(lines: Line[]) {
  const isOwed = (line: Line) => line.spend_cents != null && line.plan !== "subscription";
  const groups = Map.groupBy(lines.filter(isOwed), (line) => line.group);
  return lines.flatMap((line): Line[] => {
    const [{ group, name }, owed] = [line, groups.get(line.group) ?? []];
    if (owed.length < 2 || line !== owed.at(-1)) return [line];
    const spend_cents = sum(owed.map(spendOf)) / CENT;
    return [line, { group, name, kind: "subtotal", spend_cents, balance_micros: 0n } as Line];
  });
}

interface Props {
  of: Schema["Statement"];
  /** Whose statement it is, unless it is the whole org's. */
  party: string;
  hasBalances: boolean;
}

export function StatementLines({ of, party, hasBalances }: Props) {
  // A closed month keeps the names that it had.
  const named = of.lines.flatMap(({ group, name }) => (name ? [[group, name]] : []));
  const [nameOf, by] = [useNames({ [of.by]: Object.fromEntries(named) }), of.by as Dimension];
  const lines = withSubtotals(inCents(of.lines)).filter(
    (line) => hasBalances || line.spend_cents != null,
  );
  const firsts = new Set(lines.filter((line, place) => line.group !== lines[place - 1]?.group));
  const whole = party ? t("All of {party}", { party }) : t("The whole org");
  const groupOf = ({ group }: Line) => (group === null ? whole : nameOf(by, group));
  const counted = (title: string, value: (line: Line) => number | null | undefined) => {
    const cell = (line: Line) => (value(line) ? count(value(line)) : "");
    const column: Column<Line> = { title, value, cell, numeric: true, minor: true };
    return lines.some(value) ? [column] : [];
  };
  const what = (line: Line) =>
    [
      word(line.kind),
      line.fixed_cost,
      line.kind === "other_month" && line.month,
      line.plan === "subscription" && t("on a subscription, at API prices"),
    ]
      .filter(Boolean)
      .join(" · ");
  // A phone has no room for their columns.
  const withDoubts = (line: Line) => (
    <>
      {what(line)}
      {DOUBTS.filter((name) => line[name]).map((name) => (
        <small key={name} className="below on-phones">
          {word(name)} {count(line[name])}
        </small>
      ))}
    </>
  );
  const spend = (line: Line) => {
    const doubt = DOUBTS.find((name) => name !== "approximate" && (line[name] ?? 0) > 0);
    if (!line.spend_micros && doubt) return <span className="unknown">{word(doubt)}</span>;
    return line.spend_cents == null ? "" : <Money micros={spendOf(line)} />;
  };
  const balance: Column<Line> = {
    title: t("Balance"),
    value: (line) => line.balance_micros,
    cell: (line) =>
      !["fixed", "subtotal"].includes(line.kind) && <Money micros={line.balance_micros} />,
    numeric: true,
  };
  return (
    <Table<Line>
      label={t("Statements")}
      whole
      rows={lines}
      rowClass={(line) =>
        [
          firsts.has(line) ? "opens" : "continues",
          line.group === null ? "whole" : "",
          line.kind.endsWith("total") && line.plan !== "subscription" ? "sums" : "",
        ].join(" ")
      }
      columns={[
        {
          title: dimensionName(by),
          value: groupOf,
          cell: (line) => (firsts.has(line) ? groupOf(line) : ""),
        },
        { title: t("Line"), value: what, cell: withDoubts },
        ...counted(t("Requests"), (line) => line.requests),
        ...DOUBTS.flatMap((name) => counted(word(name), (line) => line[name])),
        ...(by === "model" ? TOKENS : []).flatMap((name) =>
          counted(t("{kind}, tokens", { kind: word(name) }), (line) => line[`${name}_tokens`]),
        ),
        { title: t("Spend"), value: (line) => line.spend_micros, cell: spend, numeric: true },
        ...(hasBalances ? [balance] : []),
      ]}
    />
  );
}

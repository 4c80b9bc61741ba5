import { axisMoney, money } from "./money";
import { compact, count, duration } from "./numbers";

export type Unit = "money" | "count" | "ms";
/** Money is a bigint of micros. Null is unknown. */
export type Figure = bigint | number | null;

export const AXIS_TEXT = { money: axisMoney, count: compact, ms: duration };

export function figureText(figure: Figure, unit: Unit) {
  if (typeof figure === "bigint") return money(figure);
  return unit === "ms" ? duration(figure) : count(figure);
}

export function plus(a: Figure, b: Figure): Figure {
  if (a === null || b === null) return a ?? b;
  return typeof a === "bigint" ? a + BigInt(b) : a + Number(b);
}

/** Ranges as the API takes them: a date is its local beginning, and the end is left out. */
import type { Text } from "../text/language";
import { addDays, DAY_MS, dateAt, isDate } from "../text/time";

export const PRESETS = {
  today: "Today",
  yesterday: "Yesterday",
  "7d": "Last 7 days",
  "30d": "Last 30 days",
  "90d": "Last 90 days",
  month: "This month",
  "last-month": "Last month",
  year: "Last 12 months",
} as const satisfies Record<string, Text>;

export const ALL_TIME = { start: "2000-01-01", end: "2100-01-01" };

type Preset = keyof typeof PRESETS;
export type Grain = "minute" | "hour" | "day";
export type Span = { start: string; end?: string };

export interface Range {
  preset?: Preset;
  span: Span;
  days: number;
  grain: "hour" | "day";
  /** As many whole days earlier, so that a morning is compared with a morning. */
  previous?: Span;
}

export function rangeOf(params: URLSearchParams, nowMs: number): Range {
  const today = dateAt(nowMs);
  const [start, asked] = [params.get("start"), params.get("range") ?? ""];
  const preset = start ? undefined : Object.hasOwn(PRESETS, asked) ? (asked as Preset) : "30d";
  const span = preset
    ? spanOf(preset, today)
    : { start: start ?? today, end: params.get("end") || undefined };
  const lengthMs = Date.parse(span.end ?? addDays(today, 1)) - Date.parse(span.start);
  const days = Math.max(1, Math.ceil(lengthMs / DAY_MS));
  const earlier = (time: string) =>
    isDate(time) ? addDays(time, -days) : new Date(Date.parse(time) - days * DAY_MS).toISOString();
  const thisMinute = new Date(nowMs - (nowMs % 60_000)).toISOString();
  // A range that cannot be read has no earlier one; the server will say what is wrong with it.
  const previous =
    days <= 3660 ? { start: earlier(span.start), end: earlier(span.end ?? thisMinute) } : undefined;
  return { preset, span, days, grain: days <= 3 ? "hour" : "day", previous };
}

export function bucketParams(start: string, grain: Grain) {
  if (grain === "day") {
    const date = start.slice(0, 10);
    return { range: undefined, start: date, end: addDays(date, 1) };
  }
  const endMs = Date.parse(start) + (grain === "hour" ? 3_600_000 : 60_000);
  return { range: undefined, start, end: new Date(endMs).toISOString() };
}

function spanOf(preset: Preset, today: string): Span {
  const first = `${today.slice(0, 8)}01`;
  switch (preset) {
    case "today":
      return { start: today };
    case "yesterday":
      return { start: addDays(today, -1), end: today };
    case "month":
      return { start: first };
    case "last-month":
      return { start: `${addDays(first, -1).slice(0, 8)}01`, end: first };
    case "year":
      return { start: addDays(today, -364) };
    default:
      return { start: addDays(today, 1 - Number.parseInt(preset, 10)) };
  }
}

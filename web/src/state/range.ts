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
export type Grain = "minute" | "hour" | "day" | "month";
export type Span = { start: string; end?: string };

export interface Range {
  preset?: Preset;
  span: Span;
  days: number;
  grain: Exclude<Grain, "minute">;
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
  return { preset, span, days, grain: days <= 3 ? "hour" : days <= 1_000 ? "day" : "month" };
}

/** A bucket, cut to the range that it was drawn in. */
export function bucketParams(start: string, grain: Grain, within?: Span) {
  const date = start.slice(0, 10);
  const ends = {
    month: `${addDays(date, 31).slice(0, 8)}01`,
    day: addDays(date, 1),
    hour: new Date(Date.parse(start) + 3_600_000).toISOString(),
    minute: new Date(Date.parse(start) + 60_000).toISOString(),
  };
  const [first, end] = [grain === "day" || grain === "month" ? date : start, ends[grain]];
  const isLater = (a: string, b: string) =>
    isDate(a) === isDate(b) && Date.parse(a) > Date.parse(b);
  const startsInside =
    within &&
    (isLater(within.start, first) ||
      (!isDate(within.start) && isDate(first) && Date.parse(within.start) > Date.parse(start)));
  const endsInside =
    within?.end &&
    (isLater(end, within.end) ||
      (!isDate(within.end) && isDate(end) && dateAt(Date.parse(within.end)) < end));
  return {
    range: undefined,
    start: startsInside ? within.start : first,
    end: endsInside ? within.end : end,
  };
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

/** Every time is shown in the installation's zone, whatever the browser's. */
import { preferences } from "../state/preferences";
import { books } from "./books";
import { UNKNOWN } from "./numbers";

export const DAY_MS = 86_400_000;

const CLOCK = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" } as const;
const DAY = { month: "short", day: "numeric" } as const;
const STYLES = {
  date: { year: "numeric", ...DAY },
  day: DAY,
  weekday: { weekday: "short" },
  month: { month: "short" },
  hour: { ...DAY, ...CLOCK },
  minute: CLOCK,
  second: { ...CLOCK, second: "2-digit" },
  moment: { ...DAY, ...CLOCK, second: "2-digit" },
  full: { year: "numeric", ...DAY, ...CLOCK, second: "2-digit" },
} as const satisfies Record<string, Intl.DateTimeFormatOptions>;

const formats = new Map<string, Intl.DateTimeFormat>();

/** `time` is an instant, or a date with no zone. */
export function when(time: string | number | null | undefined, style?: keyof typeof STYLES) {
  const instant = new Date(time ?? Number.NaN);
  if (Number.isNaN(instant.getTime())) return UNKNOWN;
  const timeZone = typeof time === "string" && isDate(time) ? "UTC" : books.timezone;
  const chosen = style ?? (Math.abs(Date.now() - +instant) < 180 * DAY_MS ? "moment" : "full");
  const key = `${preferences.language} ${timeZone} ${chosen}`;
  const format =
    formats.get(key) ??
    new Intl.DateTimeFormat(preferences.language, { ...STYLES[chosen], timeZone });
  formats.set(key, format);
  return format.format(instant);
}

export function isDate(time: string) {
  return /^\d{4}-\d\d-\d\d$/.test(time) && !Number.isNaN(Date.parse(time));
}

export function dateAt(instantMs: number) {
  const digits = { year: "numeric", month: "2-digit", day: "2-digit" } as const;
  const format = new Intl.DateTimeFormat("en", { ...digits, timeZone: books.timezone });
  const part = Object.fromEntries(format.formatToParts(instantMs).map((p) => [p.type, p.value]));
  return `${part.year}-${part.month}-${part.day}`;
}

export function addDays(date: string, days: number) {
  return new Date(Date.parse(date) + days * DAY_MS).toISOString().slice(0, 10);
}

/** From 0 for Monday. */
export function weekdayOf(date: string) {
  return (new Date(date).getUTCDay() + 6) % 7;
}

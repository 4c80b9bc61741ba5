import { preferences } from "../state/preferences";

export const UNKNOWN = "–";

const formats = new Map<string, Intl.NumberFormat>();

export function numberFormat(options: Intl.NumberFormatOptions) {
  const key = preferences.language + JSON.stringify(options);
  const format = formats.get(key) ?? new Intl.NumberFormat(preferences.language, options);
  formats.set(key, format);
  return format;
}

type Known = number | null | undefined;

export function count(value: Known) {
  return value == null ? UNKNOWN : numberFormat({ maximumFractionDigits: 1 }).format(value);
}

/** A quantity that came as text, so that none of its digits is lost. */
export function quantity(value: string | number) {
  return numberFormat({ maximumFractionDigits: 12 }).format(value as `${number}`);
}

export function compact(value: Known) {
  if (value == null || Math.abs(value) < 10_000) return count(value);
  return numberFormat({ notation: "compact", maximumSignificantDigits: 3 }).format(value);
}

/** Never rounded to all or to nothing. */
export function percent(share: Known) {
  if (share == null) return UNKNOWN;
  if (share > 0 && share < 0.0005) return "<0.1%";
  if (share < 1 && share >= 0.9995) return ">99.9%";
  const digits = Number.isInteger(share) ? 0 : 1;
  return numberFormat({
    style: "percent",
    minimumFractionDigits: digits,
    maximumFractionDigits: digits,
  }).format(share);
}

export function duration(ms: Known) {
  if (ms == null) return UNKNOWN;
  if (ms < 1000) return `${Math.round(ms)} ms`;
  return `${numberFormat({ maximumSignificantDigits: 3 }).format(ms / 1000)} s`;
}

export function ratio(part: Known, whole: Known) {
  return part != null && whole ? part / whole : null;
}

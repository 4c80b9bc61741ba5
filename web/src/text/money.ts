import { books } from "./books";
import { t } from "./language";
import { numberFormat } from "./numbers";

export function decimalOf(micros: bigint) {
  const digits = (micros < 0n ? -micros : micros).toString().padStart(7, "0");
  return `${micros < 0n ? "-" : ""}${digits.slice(0, -6)}.${digits.slice(-6)}` as `${number}`;
}

/** An amount as it is typed into a form. */
export function plainDecimal(micros: bigint | number | null | undefined) {
  return micros == null ? "" : decimalOf(BigInt(micros)).replace(/\.?0+$/, "");
}

/** Cents, or as many more places as a small amount needs. */
export function money(micros: bigint) {
  const size = micros < 0n ? -micros : micros;
  return decimalMoney(decimalOf(micros), 2, size >= 100_000n ? 2 : size >= 10_000n ? 3 : 6);
}

export function exactMoney(micros: bigint) {
  return decimalMoney(decimalOf(micros), 6, 6);
}

export function decimalMoney(decimal: string, least = 2, most = 20) {
  return numberFormat({
    ...currency(),
    minimumFractionDigits: least,
    maximumFractionDigits: most,
    roundingMode: "halfEven",
  }).format(decimal as `${number}`);
}

/** A mark on a chart's axis: a position, not an amount. */
export function axisMoney(micros: number) {
  const notation = Math.abs(micros) >= 1e10 ? "compact" : "standard";
  return numberFormat({ ...currency(), notation, maximumSignificantDigits: 3 }).format(
    micros / 1e6,
  );
}

export function parseMicros(text: string) {
  const [, sign, whole = "", fraction = ""] = /^(-?)(\d*)(?:\.(\d{1,6}))?$/.exec(text.trim()) ?? [];
  if (!(whole || fraction) || whole.length > 9) {
    throw new Error(t("Write the amount like 12.50: below a billion, with at most six decimals."));
  }
  return BigInt(sign + whole + fraction.padEnd(6, "0"));
}

function currency() {
  return { style: "currency", currency: books.currency, currencyDisplay: "narrowSymbol" } as const;
}

import { decimalOf } from "../text/money";
import { send, withParams } from "./client";
import type { Params } from "./types";

export type Cell = string | number | bigint | null | undefined;

/** A spreadsheet that splits on semicolons or tabs can also begin a cell inside a text. */
const FORMULA_START = /^(?=\s*[=+\-@＝＋－＠]|[\t\r\n])|(?<=[;\t\r\n])(?=[\s"]*[=+\-@＝＋－＠])/g;

export async function download(path: string, params: Params) {
  const response = await send("GET", withParams(path, params));
  const header = response.headers.get("content-disposition") ?? "";
  const name = /filename\*=UTF-8''(.+)/.exec(header) ?? /filename="(.+)"/.exec(header);
  save(decodeURIComponent(name?.[1] ?? "meterbook"), await response.blob());
}

export function saveCsv(name: string, rows: Cell[][]) {
  const lines = rows.map((row) => `${row.map(csvCell).join(",")}\r\n`);
  save(`meterbook-${name}.csv`, new Blob(["\ufeff", ...lines], { type: "text/csv" }));
}

function csvCell(cell: Cell) {
  if (typeof cell === "bigint") return decimalOf(cell);
  if (typeof cell !== "string") return cell ?? "";
  const inert = cell.replace(FORMULA_START, "'");
  return `"${inert.replaceAll('"', '""')}"`;
}

function save(name: string, content: Blob) {
  const link = Object.assign(document.createElement("a"), {
    href: URL.createObjectURL(content),
    download: name,
  });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

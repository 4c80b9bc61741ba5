import { t, word } from "../text/language";
import { money } from "../text/money";
import { type ApiError, post, toJson } from "./client";
import type { Body } from "./types";

/** An entry keeps its id until its answer has come, so entering it again books nothing twice. */
export async function bookEntry(entry: Omit<Body<"/v1/ledger/entries">, "entry_id">) {
  const name = `unanswered ${toJson(entry)}`;
  const entry_id =
    sessionStorage.getItem(name) ??
    `dashboard-${crypto.getRandomValues(new BigUint64Array(2)).join("-")}`;
  sessionStorage.setItem(name, entry_id);
  await post("/v1/ledger/entries", { ...entry, entry_id }).catch((error: ApiError) => {
    if (error.status && error.status < 500) throw error;
    throw new Error(t("No answer came. It is safe to send this again: it is booked only once."));
  });
  sessionStorage.removeItem(name);
  return t("Booked: {kind} of {amount}.", {
    kind: word(entry.kind),
    amount: money(entry.amount_micros),
  });
}

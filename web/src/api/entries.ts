import { ALL_TIME } from "../state/range";
import { t, word } from "../text/language";
import { money } from "../text/money";
import { when } from "../text/time";
import { type ApiError, get, post, toJson, Unanswered } from "./client";
import type { Body } from "./types";

type Entry = Omit<Body<"/v1/ledger/entries">, "entry_id">;

/** An entry keeps its id until its answer has come, so entering it again books nothing twice. */
export async function bookEntry(entry: Entry, party: string) {
  const name = `unanswered ${toJson(entry)}`;
  const told = { kind: word(entry.kind), amount: money(entry.amount_micros), party };
  const unanswered = sessionStorage.getItem(name);
  const earlier = unanswered && (await bookedAs(unanswered, entry));
  if (earlier) {
    sessionStorage.removeItem(name);
    return t(
      "Nothing more was booked. {kind} of {amount} for {party} was booked already at {time}, when its answer was lost. If you want a second one, enter it again.",
      { ...told, time: when(earlier.booked_at) },
    );
  }
  const entry_id =
    unanswered ?? `dashboard-${crypto.getRandomValues(new BigUint64Array(2)).join("-")}`;
  sessionStorage.setItem(name, entry_id);
  await post("/v1/ledger/entries", { ...entry, entry_id }).catch((error: ApiError) => {
    if (error.status && error.status < 500) throw error;
    throw new Unanswered(
      t("No answer came. It is safe to send this again: it is booked only once."),
    );
  });
  sessionStorage.removeItem(name);
  return t("Booked: {kind} of {amount} for {party}.", told);
}

async function bookedAs(entry_id: string, { org_id, kind, account_id }: Entry) {
  const of = { org_id: org_id ?? undefined, kind, account: account_id ?? undefined };
  const params = { ...of, ...ALL_TIME, limit: 1000 };
  return (await get("/v1/ledger/entries", params)).items.find((each) => each.entry_id === entry_id);
}

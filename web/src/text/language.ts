import { preferences } from "../state/preferences";
import { chinese } from "./chinese";

/** English text is its own key, so text with no translation does not compile. */
export type Text = keyof typeof chinese;

const FOR_ONE: Partial<Record<Text, string>> = {
  "{n} requests": "1 request",
  "{n} attempts": "1 attempt",
  "{n} passes": "1 pass",
  "{n} hours": "1 hour",
  "{n} days": "1 day",
  "{n} requests a minute": "1 request a minute",
  "{n} tokens a minute": "1 token a minute",
  "{n} records could not be read": "1 record could not be read",
  "All {n} have come": "The only one has come",
  "Stored, with {n} new models. Their earlier calls can now be settled.":
    "Stored, with 1 new model. Its earlier calls can now be settled.",
  "{missing} events of the sender {source_id} are missing.":
    "1 event of the sender {source_id} is missing.",
  "{count} events are dead letters, and in no total.": "1 event is a dead letter, and in no total.",
};

export function t(text: Text, values: Record<string, string> = {}) {
  const english = ((values.n ?? values.count ?? values.missing) === "1" && FOR_ONE[text]) || text;
  const pattern: string = preferences.language === "zh-CN" ? chinese[text] : english;
  return pattern.replace(/\{(\w+)\}/g, (_, name) => values[name] ?? "");
}

/** For an address, which must mean the same to a reader of the other language. */
export function inEnglish(shown: string) {
  return Object.entries(chinese).find(([, each]) => each === shown)?.[0] ?? shown;
}

export function fromEnglish(text: string) {
  return Object.hasOwn(chinese, text) ? t(text as Text) : text;
}

const WORDS = new Map<string, Text>(
  Object.entries({
    success: "Succeeded",
    failed: "Failed",
    canceled: "Canceled",
    rejected: "Rejected",
    api: "API",
    subscription: "Subscription",
    measured: "Measured",
    partial: "Partly measured",
    unmeasured: "Not measured",
    inconsistent: "Inconsistent",
    pending: "Pending",
    late_settled: "Settled late",
    settled: "Settled",
    charge: "Charge",
    late_settlement: "Late settlement",
    correction: "Correction",
    refund: "Refund",
    topup: "Top-up",
    adjustment: "Adjustment",
    opening_balance: "Opening balance",
    closing_balance: "Closing balance",
    usage: "Usage",
    other_month: "For another month",
    total: "Total",
    subtotal: "Subtotal",
    fixed: "Fixed cost",
    moved_balance: "Balance that changed teams",
    rounding: "Rounding",
    unpriced: "Unpriced",
    approximate: "Approximate",
    input: "Input",
    cache_read: "Cache reads",
    cache_write: "Cache writes",
    cache_write_1h: "One-hour cache writes",
    output: "Output",
    reasoning: "Reasoning",
    usage_field: "A count in a reply",
    event_field: "A field of an event",
    span: "A span with usage",
    auth: "Authentication",
    quota: "Quota",
    timeout: "Timeout",
    rate_limit: "Rate limit",
    overloaded: "Overloaded",
    connection: "Connection",
    invalid_request: "Invalid request",
    server: "Server error",
    other: "Other",
    service: "Operator",
    admin: "Admin",
    ingest: "Sender",
    user: "User",
    viewer: "Viewer",
    proxy: "Proxy",
    active: "Active",
    expired: "Expired",
    revoked: "Revoked",
    waiting: "Waiting",
    delivered: "Delivered",
    sso: "Company sign-in",
    key: "Key",
    token: "Token",
    link: "Link",
    held: "Held for review",
    dismissed: "Dismissed",
    non_generation: "Free call",
    canary: "Canary",
    duplicate: "Counted from another source",
    undone: "Undone",
    undoing: "Partly undone",
    standing: "In the books",
  } as const),
);

/** One of the API's fixed words. */
export function word(id: string) {
  const text = WORDS.get(id);
  return text ? t(text) : id;
}

import { preferences } from "../state/preferences";
import { chinese } from "./chinese";

/** English text is its own key, so text with no translation does not compile. */
export type Text = keyof typeof chinese;

export function t(text: Text, values: Record<string, string> = {}) {
  const pattern: string = preferences.language === "zh-CN" ? chinese[text] : text;
  return pattern.replace(/\{(\w+)\}/g, (_, name) => values[name] ?? "");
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

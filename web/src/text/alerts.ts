import type { Schema } from "../api/types";
import type { Text } from "./language";
import { t } from "./language";
import { money } from "./money";
import { count } from "./numbers";

type Alert = Schema["AlertItem"];

/** Each kind's name, and its sentence. */
export const ALERTS = {
  "budget.threshold": [
    "A budget nears its limit",
    "The budget {budget_id} has reached {threshold}%: {spent_micros} of {limit_micros}.",
  ],
  "spend.spike": [
    "Spend far above its usual level",
    "The last hour cost {spent_micros}, where the busiest before cost {usual_micros}. Most of it was the key {key} on {model}.",
  ],
  "model.unpriced": [
    "A model with no price",
    "The model {model} has no price, so its cost is in no total.",
  ],
  "sender.silent": ["A silent sender", "The sender {source_id} has fallen silent."],
  "sender.gap": [
    "A gap in a sender's events",
    "{missing} events of the sender {source_id} are missing.",
  ],
  "events.dead_letters": ["Dead letters", "{count} events are dead letters, and in no total."],
  "upstream.failing": [
    "A failing upstream",
    "The upstream {upstream} failed {failed} of {executions} calls in 15 minutes.",
  ],
  "upstream.quota": [
    "An upstream near its quota",
    "The upstream {upstream} has used {used_percent}% of its quota {window}.",
  ],
  "digest.weekly": [
    "The weekly digest",
    "The week from {week} cost {spent_micros}, after {previous_micros} the week before.",
  ],
} as const satisfies Record<Alert["type"], [Text, Text]>;

export function sentenceOf({ type, data }: Alert) {
  const shown = (value: unknown) =>
    typeof value === "bigint"
      ? money(value)
      : typeof value === "number"
        ? count(value)
        : String(value ?? "");
  const values = Object.fromEntries(
    Object.entries(data).map(([name, value]) => [name, shown(value)]),
  );
  const { name, value } = values;
  const whom = name && value ? `${name} (${value})` : name || value;
  if (data.warn_below_micros)
    return t("The balance of {value} is low: {balance_micros} is left.", {
      ...values,
      value: whom || t("The org itself"),
    });
  if (data.period === "balance")
    return t("The balance of {value} is used up.", { value: whom || t("The org itself") });
  if (data.models)
    return t(
      "More models have no price, so their cost is in no total. The most used of the {models} is {model}.",
      values,
    );
  if (whom && type === "budget.threshold")
    return t(
      "The budget {budget_id} for {whom} has reached {threshold}%: {spent_micros} of {limit_micros}.",
      { ...values, whom },
    );
  return t(ALERTS[type][1], values);
}

export function deliveryProblem(problem: string | null) {
  const [status] = /\d{3}/.exec(problem ?? "") ?? [];
  if (status) return t("It answered with the status {status}.", { status });
  return problem ? t("It did not get through.") : "";
}

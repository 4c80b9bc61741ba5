import { type Text, t } from "../text/language";

export const DIMENSIONS = {
  model: "Model",
  account: "Person",
  team: "Team",
  project: "Project",
  key: "Key",
  protocol: "Protocol",
  provider: "Provider",
  upstream: "Upstream",
  outcome: "Outcome",
  plan: "Plan",
  alias: "Requested model",
  tier: "Service tier",
  endpoint: "Endpoint",
  seat: "Seat",
  source: "Source",
  client: "Client",
} as const satisfies Record<string, Text>;

export const MEASURES = {
  amount_micros: "Spend",
  requests: "Requests",
  total_tokens: "Tokens",
} as const satisfies Record<string, Text>;

export type Dimension = keyof typeof DIMENSIONS;
export type Measure = keyof typeof MEASURES;

export const ALL_DIMENSIONS = Object.keys(DIMENSIONS) as Dimension[];
export const USERS_DIMENSIONS: Dimension[] = ["model", "project", "key", "protocol"];

export function dimensionName(name: Dimension) {
  return name in DIMENSIONS ? t(DIMENSIONS[name]) : name;
}

export function unitOf(measure: Measure) {
  return measure === "amount_micros" ? "money" : "count";
}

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
  session: "Session",
} as const satisfies Record<string, Text>;

export const MEASURES = {
  amount_micros: "Spend",
  requests: "Requests",
  total_tokens: "Tokens",
} as const satisfies Record<string, Text>;

export type Dimension = keyof typeof DIMENSIONS | `tag.${string}`;
export type Measure = keyof typeof MEASURES;

export const ALL_DIMENSIONS = Object.keys(DIMENSIONS) as Dimension[];
export const USERS_DIMENSIONS: Dimension[] = ["model", "project", "key", "protocol", "client"];

export function dimensionName(name: Dimension) {
  const known = (DIMENSIONS as Record<string, Text>)[name];
  return known ? t(known) : t("Tag: {name}", { name: name.slice("tag.".length) });
}

export function isDimension(name: string): name is Dimension {
  return Object.hasOwn(DIMENSIONS, name) || /^tag\.[a-z0-9_-]{1,64}$/.test(name);
}

/** A breakdown's row has a field for each dimension that it is by. */
export function valueIn(row: object, name: Dimension) {
  return (row as Partial<Record<Dimension, string>>)[name] ?? "";
}

export function unitOf(measure: Measure) {
  return measure === "amount_micros" ? "money" : "count";
}

import { type Text, t } from "./language";
import { unitName } from "./unitNames";

const REASONS = new Map<string, Text>(
  Object.entries({
    unit_without_rate: "The price has no rate for: {detail}.",
    malformed_units: "The sender's units could not all be read.",
    no_rates_for: "No rates are known for {detail}, so the standard ones were used.",
    loose_match: "The model's name only resembles {detail}, whose price was used.",
    unknown_provider:
      "Its provider is not known, and hosts' prices differ. That of {detail} was used.",
    amount_set_aside: "The amount reported in {detail} could not be converted.",
    malformed_usage: "A count in the reply could not be read: {detail}.",
    unknown_band: "It is a sum of calls, some of which may have had a long context.",
    inconsistent_usage: "Its counts contradict each other.",
    unread_usage: "Its usage has a count that is not known: {detail}.",
    assumed_model: "The reply does not say which model did this part.",
    unknown_cache: "Its row does not say whether the input includes the cached tokens.",
    unknown_cache_writes: "Its log leaves out what was written to the cache.",
    unknown_cache_lifetime:
      "Its source does not say how long its cache writes live, so the lower rate was used.",
    unknown_plan: "It is not known whether this call was on a subscription.",
    may_repeat: "The books may have this call a second time, from another log or source.",
  } as const),
);

/** Why an amount is approximate, as sentences. A sender's own reason is shown as it came. */
export function doubtsIn(reasons: string) {
  const sentences = reasons.split("; ").map((reason) => {
    const [code = "", ...rest] = reason.split(": ");
    const [text, detail] = [REASONS.get(code), rest.join(": ")];
    const shown = code === "unit_without_rate" ? unitName(detail) : detail;
    return text ? t(text, { detail: shown }) : reason;
  });
  return sentences.join(" ");
}

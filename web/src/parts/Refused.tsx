import { useGet } from "../api/queries";
import type { Schema } from "../api/types";
import { type Text, t } from "../text/language";
import { when } from "../text/time";

const CAUSES: Record<Schema["Refusal"]["whose"], Text> = {
  balance: "your prepaid balance is used up",
  key: "a key's cap is used up",
  account: "your budget is used up",
  team: "your team's budget is used up",
  org: "the org's budget is used up",
};

/** Why a person's calls are refused, and until when. */
export function Refused() {
  const [first] = useGet("/ui/refusals", {}, { refetchInterval: 10_000 }).data ?? [];
  if (!first) return null;
  const until = first.until
    ? t("until {time}", { time: when(first.until, "hour") })
    : t(first.whose === "balance" ? "until it is topped up" : "until an admin raises the limit");
  return (
    <p className="problem" role="status">
      {t(
        first.stops_all
          ? "Your calls are being refused {until}, because {cause}."
          : "Some of your calls are being refused {until}, because {cause}.",
        { until, cause: t(CAUSES[first.whose]) },
      )}
    </p>
  );
}

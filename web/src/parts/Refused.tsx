import { useGet } from "../api/queries";
import type { Schema } from "../api/types";
import { useViewer } from "../state/viewer";
import { type Text, t } from "../text/language";
import { when } from "../text/time";

const CAUSES: Record<Schema["Refusal"]["whose"], Text> = {
  balance: "your prepaid balance is used up",
  key: "a key's cap is used up",
  account: "your budget is used up",
  team: "your team's budget is used up",
  org: "the org's budget is used up",
};

/** Why the calls of a user, or of a lead's team, are refused, and until when. */
export function Refused() {
  const [first] = useGet("/ui/refusals", {}, { refetchInterval: 10_000 }).data ?? [];
  const keys = useGet("/v1/keys", {}, { enabled: useViewer().role === "user" }).data;
  const hasNoKeyLeft = !keys?.next_cursor && keys?.items.every((key) => key.state !== "active");
  if (!first && keys?.items.length && hasNoKeyLeft)
    return (
      <p className="problem" role="status">
        {t(
          "Your keys are being refused until you get a new one, because each has expired or was revoked.",
        )}
      </p>
    );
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

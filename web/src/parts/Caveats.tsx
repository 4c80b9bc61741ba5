import type { Measures } from "../api/types";
import { linkTo } from "../state/location";
import { useTotals } from "../state/periods";
import { useSelection, useViewer } from "../state/viewer";
import { t } from "../text/language";
import { money } from "../text/money";
import { count } from "../text/numbers";

interface Props {
  totals: Measures;
  span?: { start: string; end?: string };
}

/** What a total leaves out, and what in it was never paid by the call. */
export function Caveats({ totals, span }: Props) {
  const { unranged, range, filters } = useSelection();
  const isUser = useViewer().role === "user";
  const within = span ?? range.span;
  const hasPlans = filters.plan?.includes("subscription") ?? true;
  const ofPlans = useTotals({ ...unranged, ...within, plan: "subscription" }, hasPlans);
  const onPlans = hasPlans && ofPlans.data?.totals.amount_micros;
  const requests = (only: string) => linkTo({ only, ...span }, "requests");
  return (
    <p className="caveats">
      {!!totals.unpriced && (
        <a className="badge warn" href={requests("unpriced")}>
          {t("Not in the total: {n} unpriced", { n: count(totals.unpriced) })}
        </a>
      )}
      {!!totals.unmeasured && (
        <a className="badge warn" href={requests("unmeasured")}>
          {t("Not in the total: {n} not measured", { n: count(totals.unmeasured) })}
        </a>
      )}
      {!!totals.approximate && (
        <a className="badge warn" href={requests("approximate")}>
          {t("{n} approximate", { n: count(totals.approximate) })}
        </a>
      )}
      {!!totals.pending && (
        <span className="badge warn">
          {t("{n} pending: the amount may still change", { n: count(totals.pending) })}
        </span>
      )}
      {!!onPlans && (
        <a
          className="badge"
          href={linkTo({ plan: "subscription", ...span }, isUser ? undefined : "overview")}
        >
          {t("Charts and lists include {amount} on subscriptions, at API prices", {
            amount: money(onPlans),
          })}
        </a>
      )}
    </p>
  );
}

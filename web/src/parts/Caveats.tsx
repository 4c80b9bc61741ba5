import type { Measures } from "../api/types";
import { linkTo } from "../state/location";
import { useDrawnPlan } from "../state/periods";
import { t } from "../text/language";
import { money } from "../text/money";
import { count } from "../text/numbers";

interface Props {
  totals: Measures;
  span?: { start: string; end?: string };
  withCharts?: boolean;
}

/** What a total leaves out. */
export function Caveats({ totals, span, withCharts }: Props) {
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
      {withCharts && <DrawnPlan />}
    </p>
  );
}

export function DrawnPlan() {
  const { plan, onPlans } = useDrawnPlan();
  if (!onPlans) return null;
  const amount = money(onPlans);
  return plan === "api" ? (
    <a className="badge" href={linkTo({ plan: "subscription" })}>
      {t("Charts of spend leave out {amount} on subscriptions", { amount })}
    </a>
  ) : (
    <span className="badge">{t("Charts of spend show subscriptions, at API prices")}</span>
  );
}

import type { Measures, Schema } from "../api/types";
import { linkTo } from "../state/location";
import { useTotals } from "../state/periods";
import { useSelection, useViewer } from "../state/viewer";
import { t } from "../text/language";
import { money } from "../text/money";
import { Money, Spend } from "./Money";
import { Change, Stat } from "./Stat";

type Period = Pick<Schema["Compared"], "start" | "end">;

/** What subscriptions' calls would have cost, and the margin in that. Undefined until known. */
function useOnPlans(period: Period | undefined) {
  const { unranged, filters } = useSelection();
  const hasPlans = filters.plan?.includes("subscription") ?? true;
  const params = { ...unranged, start: period?.start, end: period?.end, plan: "subscription" };
  const { data } = useTotals(params, hasPlans && !!period);
  return hasPlans ? [data?.totals.amount_micros, data?.totals.margin_micros] : [0n, 0n];
}

interface Props {
  totals: Measures;
  before?: Schema["Compared"];
  link?: string;
}

/** Money, and apart from it what subscriptions covered. */
export function SpendStats({ totals, before, link }: Props) {
  const [[onPlans, plansMargin], [onPlansBefore]] = [
    useOnPlans(useSelection().range.span as Period),
    useOnPlans(before),
  ];
  const amount_micros = totals.amount_micros - (onPlans ?? 0n);
  const margin = (totals.margin_micros ?? 0n) - (plansMargin ?? 0n);
  const { shows_margin } = useViewer();
  const earlier = before && before.totals.amount_micros - (onPlansBefore ?? 0n);
  return (
    <>
      <Stat
        lead
        label={t("Spend")}
        link={link}
        value={
          onPlans === undefined ? (
            <span aria-busy>…</span>
          ) : (
            <Spend of={{ ...totals, amount_micros }} bare />
          )
        }
        note={
          earlier !== undefined &&
          onPlansBefore !== undefined && (
            <Change now={amount_micros} before={earlier} shown={money(earlier)} />
          )
        }
      />
      {shows_margin && !!margin && onPlans !== undefined && (
        <Stat
          label={t("Margin")}
          link={linkTo({ by: "account" }, "explore")}
          value={<Money micros={margin} />}
          note={t("on a cost of {amount}", { amount: money(amount_micros - margin) })}
        />
      )}
      {!!onPlans && (
        <Stat
          label={t("On subscriptions")}
          link={linkTo({ plan: "subscription" })}
          value={<Money micros={onPlans} />}
          note={t("At API prices. It was not spent.")}
        />
      )}
    </>
  );
}

import type { Measures, Schema } from "../api/types";
import { linkTo } from "../state/location";
import { useTotals } from "../state/periods";
import { useSelection } from "../state/viewer";
import { t } from "../text/language";
import { money } from "../text/money";
import { Money, Spend } from "./Money";
import { Change, Stat } from "./Stat";

type Period = Pick<Schema["Compared"], "start" | "end">;

/** What subscriptions' calls would have cost. It is undefined until it is known. */
function useOnPlans(period: Period | undefined) {
  const { unranged, filters } = useSelection();
  const hasPlans = filters.plan?.includes("subscription") ?? true;
  const params = { ...unranged, start: period?.start, end: period?.end, plan: "subscription" };
  const { data } = useTotals(params, hasPlans && !!period);
  return hasPlans ? data?.totals.amount_micros : 0n;
}

interface Props {
  totals: Measures;
  before?: Schema["Compared"];
  link?: string;
}

/** Money, and apart from it what subscriptions covered. */
export function SpendStats({ totals, before, link }: Props) {
  const [onPlans, onPlansBefore] = [
    useOnPlans(useSelection().range.span as Period),
    useOnPlans(before),
  ];
  const amount_micros = totals.amount_micros - (onPlans ?? 0n);
  const earlier = before && before.totals.amount_micros - (onPlansBefore ?? 0n);
  return (
    <>
      <Stat
        lead
        label={t("Spend")}
        link={link}
        value={onPlans === undefined ? "…" : <Spend of={{ ...totals, amount_micros }} bare />}
        note={
          earlier !== undefined &&
          onPlansBefore !== undefined && (
            <Change now={amount_micros} before={earlier} shown={money(earlier)} />
          )
        }
      />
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

import { useGet } from "../api/queries";
import type { Params } from "../api/types";
import { addDays } from "../text/time";
import type { Measure } from "./dimensions";
import { useLocation } from "./location";
import { useSelection, useViewer } from "./viewer";

/** The chosen range over time, and how it differs from the period before. */
export function usePeriods(measure?: Measure) {
  const [{ selection, range }, { params }] = [useSelectionOf(measure), useLocation()];
  const query = useGet("/v1/stats/overview", { ...selection, grain: range.grain });
  const [previous_start, previous_end] = params.get("against")?.split("_") ?? [];
  // With no end, the first day of a month would be compared with the first of the month before.
  const end = range.preset === "today" ? addDays(range.span.start, 1) : range.span.end;
  return {
    query,
    change: useGet("/v1/stats/change", { ...selection, end, previous_start, previous_end }),
  };
}

/** Money is never drawn with subscriptions added to it. They are drawn if nothing was paid. */
export function useDrawnPlan() {
  const { selection, filters } = useSelection();
  const { has_plans } = useViewer();
  const totals = useTotals(selection, has_plans).data?.totals;
  const onPlans = totals?.subscription_micros;
  const usual = onPlans && onPlans === totals?.amount_micros ? "subscription" : "api";
  const plan = filters.plan?.length === 1 ? filters.plan[0] : has_plans ? usual : undefined;
  return { plan, onPlans };
}

/** The selection for a chart or a card of one measure. */
export function useSelectionOf(measure: Measure | undefined) {
  const [all, { plan }] = [useSelection(), useDrawnPlan()];
  if (!plan || measure !== "amount_micros") return all;
  return { ...all, unranged: { ...all.unranged, plan }, selection: { ...all.selection, plan } };
}

/** Totals alone. Any breakdown gives them, and a user may not ask for the one by plan. */
export function useTotals(params: Params, enabled = true) {
  const by = useViewer().role === "user" ? "key" : "plan";
  return useGet("/v1/stats/analysis", { ...params, by, limit: 1, plans: "apart" }, { enabled });
}

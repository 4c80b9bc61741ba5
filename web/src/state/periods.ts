import { useGet } from "../api/queries";
import type { Params } from "../api/types";
import { useLocation } from "./location";
import { useSelection, useViewer } from "./viewer";

/** The chosen range over time, and how it differs from the period before. */
export function usePeriods() {
  const [{ selection, range }, { params }] = [useSelection(), useLocation()];
  const query = useGet("/v1/stats/overview", { ...selection, grain: range.grain });
  const [previous_start, previous_end] = params.get("against")?.split("_") ?? [];
  return {
    query,
    change: useGet("/v1/stats/change", { ...selection, previous_start, previous_end }),
  };
}

/** Totals alone. Any breakdown gives them, and a user may not ask for the one by plan. */
export function useTotals(params: Params, enabled = true) {
  const by = useViewer().role === "user" ? "key" : "plan";
  return useGet("/v1/stats/analysis", { ...params, by, limit: 1, plans: "apart" }, { enabled });
}

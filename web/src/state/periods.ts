import { useGet } from "../api/queries";
import { useLocation } from "./location";
import { useSelection } from "./viewer";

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

import { useGet } from "../api/queries";
import { useSelection } from "./viewer";

/** The chosen range over time, and the period before it. */
export function usePeriods() {
  const { selection, range } = useSelection();
  const asked = { ...selection, grain: range.grain };
  const query = useGet("/v1/stats/overview", asked);
  const earlier = useGet(
    "/v1/stats/overview",
    { ...asked, ...range.previous },
    { enabled: !!range.previous },
  );
  return { query, before: earlier.error ? undefined : earlier.data };
}

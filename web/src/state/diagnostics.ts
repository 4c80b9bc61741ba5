import { useGet } from "../api/queries";
import { useOrg, useViewer } from "./viewer";

export function useDiagnostics() {
  const { role, team } = useViewer();
  const enabled = role !== "user" && !team;
  return useGet("/v1/stats/diagnostics", { org_id: useOrg() }, { enabled });
}

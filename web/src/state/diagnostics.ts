import { useGet } from "../api/queries";
import { useOrg, useViewer } from "./viewer";

export function useDiagnostics() {
  const enabled = useViewer().role !== "user";
  return useGet("/v1/stats/diagnostics", { org_id: useOrg() }, { enabled });
}

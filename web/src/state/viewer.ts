import { createContext, use } from "react";
import { useGet } from "../api/queries";
import type { Schema } from "../api/types";
import { type Dimension, isDimension } from "./dimensions";
import { useLocation } from "./location";
import { rangeOf } from "./range";

export const ViewerContext = createContext<Schema["Viewer"] | null>(null);

export function useViewer() {
  const viewer = use(ViewerContext);
  if (!viewer) throw new Error("nobody is signed in");
  return viewer;
}

export function useOrg() {
  const { role, org_id, orgs } = useViewer();
  const asked = useLocation().params.get("org");
  if (role !== "service") return org_id;
  return asked || (orgs.includes(org_id) ? org_id : (orgs[0] ?? org_id));
}

/** `unranged` and `selection` are parameters for the API: without and with the range. */
export function useSelection() {
  const { params } = useLocation();
  const given = [...new Set(params.keys())].filter(isDimension).sort();
  const filters: Partial<Record<Dimension, string[]>> = Object.fromEntries(
    given.map((name) => [name, params.getAll(name)]),
  );
  const range = rangeOf(params, Date.now());
  const unranged = { org_id: useOrg(), ...filters };
  return { range, filters, unranged, selection: { ...unranged, ...range.span } };
}

/** Whether a list's tab is of no use: a viewer can add nothing, and there is nothing to read. */
export function useIsIdle(path: "/v1/markups" | "/v1/fixed-costs") {
  const { role, team } = useViewer();
  const enabled = role === "viewer" && !team;
  const { data } = useGet(path, { org_id: useOrg(), limit: 1 }, { enabled });
  return enabled && !data?.items.length;
}

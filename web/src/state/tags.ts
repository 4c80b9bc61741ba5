import { useGet } from "../api/queries";
import type { Dimension } from "./dimensions";
import { ALL_DIMENSIONS, isDimension, USERS_DIMENSIONS } from "./dimensions";
import { go, linkTo, useLocation } from "./location";
import { useOrg, useViewer } from "./viewer";

/** The dimensions that can be chosen: the fixed ones, and the tags in use. */
export function useDimensions(fixed?: Dimension[]) {
  const { role, has_plans } = useViewer();
  const names = useGet("/ui/tags", { org_id: useOrg() }).data ?? [];
  const all = ALL_DIMENSIONS.filter((name) => name !== "plan" || has_plans);
  const offered = fixed ?? (role === "user" ? USERS_DIMENSIONS : all);
  return [...offered, ...names.map((name): Dimension => `tag.${name}`)];
}

/** A parameter that names a dimension, or one of `others`. */
export function useDimensionChoice<Other extends string = never>(
  name: string,
  usual: Dimension | Other,
  ...others: Other[]
) {
  const given = useLocation().params.get(name) ?? "";
  const value = isDimension(given) ? given : (others.find((each) => each === given) ?? usual);
  const set = (next: Dimension | Other) =>
    go(linkTo({ [name]: next === usual ? undefined : next }));
  return [value, set] as const;
}

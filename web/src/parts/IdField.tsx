import type { ComponentProps } from "react";
import { useGet } from "../api/queries";
import type { Dimension } from "../state/dimensions";
import { useNames } from "../state/names";
import { ALL_TIME } from "../state/range";
import { useOrg } from "../state/viewer";
import { Field } from "./Form";

/** The values of a dimension that the books have seen, the costliest first. */
export function useSeen(of: Dimension) {
  const params = { org_id: useOrg(), ...ALL_TIME, by: of, limit: 1000 };
  const rows = useGet("/v1/stats/analysis", params).data?.rows;
  return rows?.map((row) => row[of] ?? "").filter(Boolean) ?? [];
}

/** A field for an id, which suggests those that the books have seen. */
export function IdField({ of, ...field }: ComponentProps<typeof Field> & { of: Dimension }) {
  const [ids, nameOf] = [useSeen(of), useNames()];
  return <Field {...field} suggestions={ids.map((id) => [id, nameOf(of, id)])} />;
}

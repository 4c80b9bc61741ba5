import { useQuery } from "@tanstack/react-query";
import { useMemo } from "react";
import { getAll } from "../api/client";
import type { Names, Params } from "../api/types";
import { t, word } from "../text/language";
import { type Dimension, dimensionName } from "./dimensions";
import { useOrg, useViewer } from "./viewer";

export function useDirectory() {
  const org_id = useOrg();
  return useQuery({
    queryKey: ["directory", org_id],
    queryFn: () => getAll("/v1/directory", { org_id }),
    enabled: useViewer().role !== "user",
    staleTime: 60_000,
  });
}

/**
 * Gives what people call a value, with its id wherever another one could be taken for it.
 * Users cannot read the directory, so answers bring `names`.
 */
export function useNames(names?: Names) {
  const { known, bearers } = useKnownNames(names);
  return (group: Dimension, id = "") => {
    const name = known.get(`${group}/${id}`);
    const sharers = bearers.get(folded(`${group}/${name || id}`)) ?? [];
    if (!sharers.some((each) => each !== `${group}/${id}`)) return name || unnamed(group, id);
    return name ? `${name} (${shortId(id)})` : `id:${shortId(id)}`;
  };
}

/** As `useNames`, for where the id is shown anyway. */
export function usePlainNames() {
  const { known } = useKnownNames();
  return (group: Dimension, id = "") => known.get(`${group}/${id}`) || unnamed(group, id);
}

/** For a message about money: the name and the id. */
export function useFullName() {
  const nameOf = usePlainNames();
  return (id: string) => {
    const name = nameOf("account", id);
    return id && name !== shortId(id) ? `${name} (${shortId(id)})` : name;
  };
}

function useKnownNames(names?: Names) {
  const entries = useDirectory().data;
  return useMemo(() => {
    const all = new Map(entries?.map((entry) => [`${entry.kind}/${entry.id}`, entry.name]));
    for (const [kind, byId] of Object.entries(names ?? {})) {
      for (const [id, name] of Object.entries(byId)) all.set(`${kind}/${id}`, name);
    }
    const named = [...all.keys()].filter((key) => all.get(key));
    const bearers = Map.groupBy(named, (key) => folded(`${key.split("/")[0]}/${all.get(key)}`));
    return { known: all, bearers };
  }, [entries, names]);
}

/** A reader overlooks case, spacing and the width of letters. */
function folded(text: string) {
  return text.normalize("NFKC").toLowerCase().replace(/\s/g, "");
}

/** A team and a project can have one name, so each condition says which it is. */
export function conditionsIn(where: object | undefined, nameOf: ReturnType<typeof useNames>) {
  return (Object.entries(where ?? {}) as [Dimension, string[]][]).map(
    ([of, ids]) => `${dimensionName(of)}: ${ids.map((id) => nameOf(of, id)).join(", ")}`,
  );
}

export function filterFor(dimension: Dimension, id = ""): Params {
  return { [dimension]: id };
}

function unnamed(group: Dimension, id: string) {
  if (!id) return group === "account" ? t("The org itself") : t("(none)");
  if (group === "outcome" || group === "plan") return word(id);
  return shortId(id);
}

/** A key's digest is cut to what tells it apart, as the commands cut it. */
export function shortId(id: string) {
  return /^[0-9a-f]{32,}$/.test(id) ? `${id.slice(0, 12)}…` : id;
}

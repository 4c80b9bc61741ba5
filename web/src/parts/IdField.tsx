import { useQuery } from "@tanstack/react-query";
import { useState } from "react";
import { getAll } from "../api/client";
import { useGet } from "../api/queries";
import type { Measures } from "../api/types";
import type { Dimension } from "../state/dimensions";
import { valueIn } from "../state/dimensions";
import { shortId, useDirectory, useNames } from "../state/names";
import { ALL_TIME } from "../state/range";
import { useOrg, useViewer } from "../state/viewer";
import type { Text } from "../text/language";
import { t } from "../text/language";
import { Check, Field } from "./Form";

/** The values of a dimension that the books have seen, the costliest first. */
export function useSeen(of: Dimension) {
  const params = { org_id: useOrg(), ...ALL_TIME, by: of, limit: 10_000 };
  const rows = useGet("/v1/stats/analysis", params).data?.rows;
  return (
    rows
      ?.filter(isUsed)
      .map((row) => valueIn(row, of))
      .filter(Boolean) ?? []
  );
}

/** A row is left at zero when all its calls have moved to another. */
export function isUsed(row: Measures) {
  return !!(row.requests || row.executions || row.amount_micros);
}

export function useBalances(enabled = true) {
  const org_id = useOrg();
  const queryFn = () => getAll("/v1/ledger/balances", { org_id });
  return useQuery({ queryKey: ["balances", org_id], queryFn, enabled });
}

export function useKeyOwners(enabled = true) {
  const org_id = useOrg();
  const queryFn = () => getAll("/ui/key-owners", { org_id });
  return useQuery({ queryKey: ["owners", org_id], queryFn, enabled });
}

/** Also those that have only a name, a balance or an owner so far. */
function useKnown(of: Dimension) {
  const isUser = useViewer().role === "user";
  const [seen, entries] = [useSeen(of), useDirectory().data ?? []];
  const balances = useBalances(of === "account").data ?? [];
  const owners = useKeyOwners(!isUser && (of === "account" || of === "key")).data ?? [];
  const more: Partial<Record<Dimension, string[]>> = {
    account: [...balances.filter((each) => each.balance_micros), ...owners].map(
      (each) => each.account_id,
    ),
    key: owners.map((each) => each.key),
    team: entries.map((each) => each.team),
  };
  const named = entries.filter((each) => each.kind === of).map((each) => each.id);
  return [...new Set([...seen, ...named, ...(more[of] ?? [])])].filter(Boolean);
}

interface Props {
  of: Dimension;
  label: string;
  /** The form gets the ids under this name, one on each line. */
  name: string;
  hint?: string;
  required?: boolean;
  /** Several can be given, with commas between them. */
  many?: boolean;
  defaultValue?: string;
}

/** The one picker. It takes an id, a name, or an id as the tables cut it. */
export function IdField({ of, name, many, defaultValue = "", ...field }: Props) {
  const [known, nameOf] = [useKnown(of), useNames()];
  const [text, setText] = useState(defaultValue);
  const same = (a: string, b: string) => a.toLowerCase() === b.toLowerCase();
  const meantBy = (given: string) =>
    known.includes(given)
      ? [given]
      : known.filter((id) =>
          [id, nameOf(of, id), shortId(id), shortId(id).replace("…", "")].some((each) =>
            same(each, given),
          ),
        );
  const isList = many && !meantBy(text.trim()).length;
  const given = (isList ? text.split(/[,，]/) : [text]).map((each) => each.trim()).filter(Boolean);
  const ids = given.map((each) => meantBy(each)[0] ?? each);
  const unknown = given.filter((each) => !meantBy(each).length).join(", ");
  const problem =
    (given.some((each) => meantBy(each).length > 1) &&
      t("Several have this name. Choose one by its id.")) ||
    (field.required && !given.length && t("Choose one, or type its name."));
  const names = ids.map((id) =>
    nameOf(of, id) === shortId(id) ? "" : `${nameOf(of, id)} · ${shortId(id)}`,
  );
  const warning = WARNINGS[of];
  return (
    <div className="field">
      <Field
        {...field}
        ref={(input) => input?.setCustomValidity(problem || "")}
        value={text}
        onChange={(event) => setText(event.target.value)}
        hint={names.filter(Boolean).join(", ") || field.hint}
        suggestions={known.slice(0, 1_000).map((id) => [id, nameOf(of, id)])}
      />
      <input type="hidden" name={name} value={ids.join("\n")} />
      {unknown && warning && (
        <div className="problem">
          <Check key={unknown} required label={t(warning, { id: unknown })} />
        </div>
      )}
    </div>
  );
}

const WARNINGS: Partial<Record<Dimension, Text>> = {
  account: "Nobody is called {id}. Make a new account.",
  key: "No key is known as {id}. Use it all the same.",
};

export function idsIn(lines: string) {
  return lines ? lines.split("\n") : undefined;
}

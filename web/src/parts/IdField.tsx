import { useQuery } from "@tanstack/react-query";
import { use, useEffect, useRef, useState } from "react";
import { get, getAll } from "../api/client";
import { useGet } from "../api/queries";
import type { Measures, Schema } from "../api/types";
import type { Dimension } from "../state/dimensions";
import { valueIn } from "../state/dimensions";
import { shortId, useDirectory, usePlainNames } from "../state/names";
import { ALL_TIME } from "../state/range";
import { useOrg, useViewer } from "../state/viewer";
import { t } from "../text/language";
import { Check, Field, Resolvers } from "./Form";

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
export function useKnown(of: Dimension) {
  const { role, team } = useViewer();
  const seesAll = role !== "user" && !team;
  const [seen, entries] = [useSeen(of), useDirectory().data ?? []];
  const balances = useBalances(of === "account").data ?? [];
  const owners = useKeyOwners(seesAll && (of === "account" || of === "key")).data ?? [];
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
  /** The ids that it begins with. */
  initial?: string[] | null;
  /** The form is one that brings in a new person, so only a likely slip is questioned. */
  introduces?: boolean;
}

type Doubt = Schema["Match"] & { typed: string };

/** The kinds whose names the server checks, each with the words that declare a new one. */
const AS_NEW = {
  account: "{name} is a new person",
  team: "{name} is a new team",
  key: "{name} is a new key",
  provider: "{name} is a new provider",
} as const;

/** The one picker. It takes an id, a name, or an id as the tables cut it. */
export function IdField({ of, name, many, initial, introduces, ...field }: Props) {
  const [org_id, known, nameOf, resolvers] = [
    useOrg(),
    useKnown(of),
    usePlainNames(),
    use(Resolvers),
  ];
  const [first, box] = [initial ?? [], useRef<HTMLInputElement>(null)];
  const [text, setText] = useState(first.join(", "));
  const [chosen, setChosen] = useState(first);
  const [doubts, setDoubts] = useState<Doubt[]>([]);
  const [declared, setDeclared] = useState<string[]>([]);
  const asNew = AS_NEW[of as keyof typeof AS_NEW];

  function meantBy(typed: string) {
    const spellings = (id: string) => [
      id,
      nameOf(of, id),
      shortId(id),
      shortId(id).replace("…", ""),
    ];
    if (chosen.includes(typed) || known.includes(typed)) return [typed];
    return known.filter((id) => spellings(id).some((s) => s.toLowerCase() === typed.toLowerCase()));
  }
  function partsOf(whole: string) {
    if (whole === first.join(", ")) return first;
    const isList = many && !meantBy(whole.trim()).length;
    return (isList ? whole.split(/[,，]/) : [whole]).map((each) => each.trim()).filter(Boolean);
  }
  const given = partsOf(text);

  async function match(typed: string): Promise<Doubt> {
    const [id, ...others] = meantBy(typed);
    if (!asNew || !typed) {
      const nearest = meantBy(typed).map((each) => ({ id: each, name: nameOf(of, each) }));
      return { typed, id: id ?? typed, finding: others.length ? "ambiguous" : "known", nearest };
    }
    const isCut =
      id && !others.length && shortId(id) !== id && id.startsWith(typed.replace("…", ""));
    const asked = isCut || chosen.includes(typed) ? `id:${id}` : typed;
    return { typed, ...(await get("/ui/names", { org_id, kind: of, text: asked })) };
  }
  async function resolve() {
    const matches = await Promise.all([...new Set(given)].map(match));
    const taken = ["known", "first", introduces && "unknown"];
    const doubted = matches.filter(({ finding }) => !taken.includes(finding));
    setDoubts(doubted);
    if (doubted.every(({ finding, typed }) => finding !== "ambiguous" && declared.includes(typed)))
      return matches.map(({ id }) => id).join("\n");
    box.current?.focus();
  }
  useEffect(() => {
    resolvers.set(name, resolve);
    return () => void resolvers.delete(name);
  });

  function choose(typed: string, id: string) {
    setChosen([...chosen, id]);
    setDoubts(doubts.filter((each) => each.typed !== typed));
    setText(given.map((each) => (each === typed ? id : each)).join(", "));
    box.current?.focus();
  }
  const described = (id: string, called = nameOf(of, id)) =>
    called && called !== shortId(id) ? `${called} · ${shortId(id)}` : "";
  const open = doubts.filter(({ typed }) => given.includes(typed));
  const names = given
    .filter((typed) => !open.some((each) => each.typed === typed))
    .map(meantBy)
    .map(([id, ...others]) => (id && !others.length ? described(id) : ""));
  useEffect(() => {
    const isMissing = field.required && !given.length;
    box.current?.setCustomValidity(isMissing ? t("Choose one, or type its name.") : "");
  });
  return (
    <div className="field">
      <Field
        {...field}
        ref={box}
        value={text}
        onChange={(event) => setText(event.target.value)}
        hint={names.filter(Boolean).join(", ") || field.hint}
        suggestions={known.slice(0, 1_000).map((id) => [id, nameOf(of, id)])}
      />
      {open.map(({ typed, finding, nearest = [] }) => (
        <div key={typed} className="problem doubt" role="alert">
          {t(questionOf(finding, nearest.length), { name: typed })}
          {!!nearest.length && (
            <div className="controls">
              {nearest.map(({ id, name: called }) => (
                <button key={id} type="button" onClick={() => choose(typed, id)}>
                  {described(id, called) || shortId(id)}
                </button>
              ))}
            </div>
          )}
          {finding !== "ambiguous" && (
            <Check
              name="new"
              label={t(asNew, { name: typed })}
              checked={declared.includes(typed)}
              onChange={({ target }) =>
                setDeclared(
                  target.checked ? [...declared, typed] : declared.filter((each) => each !== typed),
                )
              }
            />
          )}
        </div>
      ))}
    </div>
  );
}

function questionOf(finding: Doubt["finding"], offered: number) {
  if (finding === "ambiguous") return "Several are called {name}. Choose one.";
  return offered ? "{name} is not known. Did you mean one of these?" : "{name} is not known.";
}

export function idsIn(lines: string) {
  return lines ? lines.split("\n") : undefined;
}

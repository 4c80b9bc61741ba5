import { useState } from "react";
import { at, getAll, send, toJson, withParams } from "../../api/client";
import type { Schema } from "../../api/types";
import { Confirm } from "../../parts/Dialog";
import type { Fields } from "../../parts/Form";
import { Check, Field, Form, Pick } from "../../parts/Form";
import { IdField, idsIn } from "../../parts/IdField";
import type { Dimension } from "../../state/dimensions";
import { dimensionName } from "../../state/dimensions";
import { useDimensions } from "../../state/tags";
import { useOrg } from "../../state/viewer";
import { books } from "../../text/books";
import { t } from "../../text/language";
import { money, parseMicros, plainDecimal } from "../../text/money";
import { DECIMAL } from "../settings/PriceForm";

type Budget = Schema["Budget"];

export const PERIODS = {
  month: "Each month",
  week: "Each week",
  day: "Each day",
  total: "In all",
  balance: "Prepaid balance",
} as const;
const PARTIES: Dimension[] = ["account", "team", "key", "project", "alias"];

interface Props {
  id?: string;
  budget?: Budget;
  done: () => void;
}

async function store(org_id: string, id: string, budget: Partial<Schema["BudgetRequest"]>) {
  await send("PUT", at("/v1/budgets/{id}", id), { ...budget, org_id });
  return t("The budget {name} is saved.", { name: id });
}

/** A budget is replaced whole, and someone else may have changed it since the form opened. */
async function asItIsNow(org_id: string, id: string) {
  return (await getAll("/v1/budgets", { org_id })).find((row) => row.id === id)?.budget;
}

async function stillThere(org_id: string, id: string) {
  const budget = await asItIsNow(org_id, id);
  if (!budget) throw new Error(t("Someone has removed this budget since it was shown."));
  return budget;
}

export function BudgetForm({ id, budget, done }: Props) {
  const org_id = useOrg();
  const [[filtered = "", values = []] = [], ...otherFilters] = Object.entries(budget?.where ?? {});
  const [period, action] = [
    useState(budget?.period ?? "month"),
    useState(budget?.action ?? "block"),
  ];
  const [where, each] = [useState(filtered), useState(budget?.each ?? "")];
  const [isBalance, parties] = [period[0] === "balance", useDimensions(PARTIES)];
  const offered = (chosen: string) =>
    [...new Set([...(isBalance ? PARTIES.slice(0, 2) : parties), chosen])]
      .filter(Boolean)
      .map((name): [string, string] => [name, dimensionName(name as Dimension)]);
  async function save(field: Fields) {
    const name = id ?? field("id").trim();
    const entered = {
      period: period[0],
      action: action[0],
      limit_micros: isBalance ? null : parseMicros(field("limit")),
      where: Object.fromEntries([
        ...(where[0] ? [[where[0], idsIn(field("values"))]] : []),
        ...otherFilters.filter(([other]) => other !== where[0]),
      ]),
      each: isBalance ? null : each[0] || null,
      thresholds: isBalance ? [100] : (field("thresholds").match(/\d+/g) ?? []).map(Number),
      warn_below_micros: isBalance && field("warn") ? parseMicros(field("warn")) : null,
      unpriced: field("unpriced") ? ("allow" as const) : ("refuse" as const),
    };
    const isNew = { new: !!field("new") };
    if (!budget) {
      if (await asItIsNow(org_id, name)) throw new Error(t("This name is in use."));
      return store(org_id, name, { ...entered, ...isNew });
    }
    const edited = Object.entries(entered).filter(
      ([part, value]) => toJson(value) !== toJson(budget[part as keyof Budget]),
    );
    const now = await stillThere(org_id, name);
    const merged = { ...now, ...Object.fromEntries(edited) };
    const overrides = merged.each === now.each ? now.overrides : {};
    return store(org_id, name, { ...merged, overrides, ...isNew });
  }
  const remove = () =>
    send("DELETE", withParams(at("/v1/budgets/{id}", id ?? ""), { org_id })).then(done);
  return (
    <Form submit={t("Save")} action={save} done={done}>
      {!id && (
        <Field label={t("Name")} name="id" required pattern="[^\/]*[^\/ ][^\/]*" maxLength={100} />
      )}
      <div className="pair">
        <Pick
          label={t("Period")}
          state={period}
          options={Object.entries(PERIODS).map(([each, text]) => [
            each as Budget["period"],
            t(text),
          ])}
        />
        {!isBalance && (
          <Field
            {...DECIMAL}
            label={t("Limit in {currency}", { currency: books.currency })}
            name="limit"
            required
            defaultValue={plainDecimal(budget?.limit_micros)}
          />
        )}
        <Pick
          label={t("Only for")}
          state={where}
          options={[["", t("The whole org")], ...offered(where[0])]}
        />
        {!isBalance && (
          <Pick
            label={t("A limit for each")}
            state={each}
            options={[["", t("No: one for all")], ...offered(each[0])]}
          />
        )}
      </div>
      {where[0] && (
        <IdField
          key={where[0]}
          many
          required
          of={where[0] as Dimension}
          label={dimensionName(where[0] as Dimension)}
          name="values"
          initial={where[0] === filtered ? values : []}
        />
      )}
      <div className="pair">
        <Pick
          label={t("When it is used up")}
          state={action}
          options={[
            ["block", t("Refuse calls")],
            ["alert", t("Only alert")],
          ]}
        />
        {isBalance && (
          <Field
            {...DECIMAL}
            label={t("Warn below, in {currency}", { currency: books.currency })}
            name="warn"
            defaultValue={plainDecimal(budget?.warn_below_micros)}
          />
        )}
        {!isBalance && (
          <Field
            label={t("Alert at, in percent")}
            name="thresholds"
            pattern="[0-9, ]*"
            defaultValue={(budget?.thresholds ?? [80, 100]).join(", ")}
          />
        )}
      </div>
      {action[0] === "block" && (
        <Check
          name="unpriced"
          defaultChecked={budget?.unpriced === "allow"}
          label={t("Let through models that have no price")}
        />
      )}
      {id && (
        <Confirm label={t("Remove")} title={id} submit={t("Remove the budget")} action={remove}>
          {t("Its limits end at once, for everyone under it.")}
        </Confirm>
      )}
    </Form>
  );
}

export function OwnLimit({ id, budget, value, done }: Required<Props> & { value: string }) {
  const org_id = useOrg();
  const own = budget.overrides?.[value];
  async function save(field: Fields) {
    const limit = field("limit") && { [value]: Number(parseMicros(field("limit"))) };
    const now = await stillThere(org_id, id);
    if (now.each !== budget.each)
      throw new Error(
        t("This has changed since it was shown, so nothing more was booked. Look at it again."),
      );
    const others = Object.entries(now.overrides ?? {}).filter(([other]) => other !== value);
    const overrides = { ...Object.fromEntries(others), ...limit };
    return store(org_id, id, { ...now, overrides, new: !!field("new") });
  }
  return (
    <Form submit={t("Save")} action={save} done={done}>
      <Field
        {...DECIMAL}
        label={t("Limit in {currency}", { currency: books.currency })}
        name="limit"
        defaultValue={plainDecimal(own)}
        hint={t("Left empty, it is the usual {amount}.", {
          amount: money(budget.limit_micros ?? 0n),
        })}
      />
    </Form>
  );
}

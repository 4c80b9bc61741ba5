import { useState } from "react";
import { at, send, withParams } from "../../api/client";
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
  /** The names in use, which a new budget must not replace. */
  taken?: string[];
  done: () => void;
}

async function store(org_id: string, id: string, budget: Partial<Schema["BudgetRequest"]>) {
  await send("PUT", at("/v1/budgets/{id}", id), { ...budget, org_id });
  return t("The budget {name} is saved.", { name: id });
}

export function BudgetForm({ id, budget, taken, done }: Props) {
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
  function save(field: Fields) {
    const name = id ?? field("id").trim();
    if (taken?.includes(name)) throw new Error(t("This name is in use."));
    const divided = isBalance ? null : each[0] || null;
    return store(org_id, name, {
      ...budget,
      period: period[0],
      action: action[0],
      limit_micros: isBalance ? null : parseMicros(field("limit")),
      where: Object.fromEntries([
        ...otherFilters,
        ...(where[0] ? [[where[0], idsIn(field("values"))]] : []),
      ]),
      each: divided,
      overrides: divided === budget?.each ? budget.overrides : {},
      thresholds: isBalance ? [100] : (field("thresholds").match(/\d+/g) ?? []).map(Number),
      unpriced: field("unpriced") ? "allow" : "refuse",
      new: !!field("new"),
    });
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

export function OwnLimit({
  id,
  budget,
  value,
  done,
}: Required<Omit<Props, "taken">> & { value: string }) {
  const org_id = useOrg();
  const { [value]: own, ...others } = budget.overrides ?? {};
  const save = (field: Fields) =>
    store(org_id, id, {
      ...budget,
      new: !!field("new"),
      overrides: {
        ...others,
        ...(field("limit") && { [value]: Number(parseMicros(field("limit"))) }),
      },
    });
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

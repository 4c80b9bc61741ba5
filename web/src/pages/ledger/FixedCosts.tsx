import { useQuery } from "@tanstack/react-query";
import { useState } from "react";
import { at, getAll, putUnlessChanged, send, withParams } from "../../api/client";
import type { Schema } from "../../api/types";
import { Card } from "../../parts/Card";
import { Confirm, Opener } from "../../parts/Dialog";
import { Field, type Fields, Form, Pick } from "../../parts/Form";
import { IdField, idsIn } from "../../parts/IdField";
import { Loaded } from "../../parts/Loaded";
import { Money } from "../../parts/Money";
import { Table } from "../../parts/Table";
import { type Dimension, dimensionName } from "../../state/dimensions";
import { conditionsIn, useNames } from "../../state/names";
import { useDimensions } from "../../state/tags";
import { useOrg } from "../../state/viewer";
import { books } from "../../text/books";
import { t } from "../../text/language";
import { parseMicros, plainDecimal } from "../../text/money";
import { count } from "../../text/numbers";
import { DECIMAL } from "../settings/PriceForm";
import { MonthSteps, useMonth } from "./Months";

type Row = Schema["FixedCostItem"];
type Cost = Partial<Row>;

const KINDS = {
  seat: "One person, as a seat",
  tokens: "Shared, by tokens",
  spend: "Shared, by spend",
} as const;
const AMONG: Dimension[] = ["model", "provider", "upstream", "team", "project"];
const MONTH = { pattern: "\\d{4}-(0[1-9]|1[0-2])", placeholder: "YYYY-MM" };

export function FixedCosts() {
  const [org_id, month, nameOf] = [useOrg(), useMonth(0), useNames()];
  const query = useQuery({
    queryKey: ["fixed costs", org_id, month],
    queryFn: () => getAll("/v1/fixed-costs", { org_id, month }),
  });
  const payer = ({ account_id, split_by, where }: Row) =>
    split_by
      ? [t(KINDS[split_by]), ...conditionsIn(where, nameOf)].join(" · ")
      : nameOf("account", account_id ?? "");
  const worth = ({ requests, unpriced, api_price_micros: micros, amount_micros }: Row) =>
    micros != null && (
      <>
        {unpriced ? (
          <span className="badge warn">{t("+{n} unpriced", { n: count(unpriced) })}</span>
        ) : (
          micros < amount_micros && (
            <span className="badge warn">{t(requests ? "Costs more than it saves" : "Idle")}</span>
          )
        )}{" "}
        <Money micros={micros} />
      </>
    );
  const withMinors = (row: Row) => (
    <>
      {row.id}
      <small className="below on-phones">
        <time>{row.from_month} –</time> <time>{row.to_month}</time>
        {row.api_price_micros != null && (
          <span className="below">
            {t("At API prices")} <Money micros={row.api_price_micros} />
          </span>
        )}
      </small>
    </>
  );
  const actions = ({ id, ...cost }: Row) => (
    <>
      <Opener label={t("Edit")} title={id} kind="quiet">
        {(close) => <FixedCostForm cost={{ id, ...cost }} done={close} />}
      </Opener>
      <Confirm
        label={t("Remove")}
        title={id}
        submit={t("Remove the fixed cost")}
        action={() => send("DELETE", withParams(at("/v1/fixed-costs/{id}", id), { org_id }))}
      >
        {t("It leaves every month that is open. To end it instead, give it a last month.")}
      </Confirm>
    </>
  );
  return (
    <Card
      title={t("Fixed costs")}
      note={t("Beside a seat is what its calls of {month} would have cost at API prices.", {
        month,
      })}
      actions={
        <>
          <MonthSteps month={month} />
          <Opener label={t("Add a fixed cost")} kind="primary">
            {(close) => <FixedCostForm cost={{ from_month: month }} done={close} />}
          </Opener>
        </>
      }
    >
      <Loaded query={query} tall>
        {(rows) => (
          <Table<Row>
            sortable
            label={t("Fixed costs")}
            rows={rows}
            empty={t("Add seats and shared costs, and they go on each month's statements.")}
            columns={[
              { title: t("Name"), value: (row) => row.id, cell: withMinors },
              { title: t("Charged to"), value: payer },
              { title: t("First month"), value: (row) => row.from_month, minor: true },
              { title: t("Final month"), value: (row) => row.to_month ?? "", minor: true },
              { title: t("Each month"), value: (row) => row.amount_micros, numeric: true },
              {
                title: t("At API prices"),
                value: (row) => row.api_price_micros,
                cell: worth,
                minor: true,
                numeric: true,
              },
              { title: t("Actions"), cell: actions },
            ]}
          />
        )}
      </Loaded>
    </Card>
  );
}

/** With no id, `cost` only fills the form in. */
export function FixedCostForm({ cost, done }: { cost: Cost; done: () => void }) {
  const [org_id, among] = [useOrg(), useDimensions(AMONG)];
  const [[filtered = "", values = []] = [], ...otherFilters] = Object.entries(cost.where ?? {});
  const [kind, where] = [useState<keyof typeof KINDS>(cost.split_by ?? "seat"), useState(filtered)];
  const isSeat = kind[0] === "seat";
  async function save(field: Fields) {
    const id = cost.id ?? field("id").trim();
    const filters = [...otherFilters, ...(where[0] ? [[where[0], idsIn(field("values"))]] : [])];
    await putUnlessChanged("/v1/fixed-costs", id, cost.id ? cost : undefined, {
      org_id,
      amount_micros: parseMicros(field("amount")),
      from_month: field("from"),
      to_month: field("to") || undefined,
      account_id: isSeat ? field("account") : null,
      split_by: isSeat ? null : kind[0],
      where: Object.fromEntries(isSeat ? [] : filters),
    });
  }
  return (
    <Form submit={t("Save")} action={save} done={done}>
      {!cost.id && (
        <Field label={t("Name")} name="id" required pattern="[^\/]*[^\/ ][^\/]*" maxLength={100} />
      )}
      <Field
        {...DECIMAL}
        label={t("{currency} each month", { currency: books.currency })}
        name="amount"
        required
        defaultValue={plainDecimal(cost.amount_micros)}
        hint={cost.id && t("A change applies to every open month, also to past ones.")}
      />
      <div className="pair">
        <Field
          {...MONTH}
          label={t("First month")}
          name="from"
          required
          defaultValue={cost.from_month}
          hint={t("Closed months keep what they had.")}
        />
        <Field {...MONTH} label={t("Final month")} name="to" defaultValue={cost.to_month ?? ""} />
      </div>
      <Pick
        label={t("Charged to")}
        state={kind}
        options={Object.entries(KINDS).map(([each, text]) => [each as (typeof kind)[0], t(text)])}
      />
      {isSeat ? (
        <IdField
          required
          of="account"
          label={dimensionName("account")}
          name="account"
          initial={cost.account_id ? [cost.account_id] : []}
        />
      ) : (
        <Pick
          label={t("Only for")}
          state={where}
          options={[...new Set(["", ...among, where[0]])].map((name) => [
            name,
            name ? dimensionName(name as Dimension) : t("The whole org"),
          ])}
        />
      )}
      {!isSeat && where[0] && (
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
    </Form>
  );
}

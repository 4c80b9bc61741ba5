import { useQuery } from "@tanstack/react-query";
import { useState } from "react";
import { ApiError, getAll, send, withParams } from "../../api/client";
import { useGet } from "../../api/queries";
import type { Schema } from "../../api/types";
import { AsTable } from "../../parts/AsTable";
import { Card, Facts } from "../../parts/Card";
import { exactColumn } from "../../parts/columns";
import { Confirm, Opener } from "../../parts/Dialog";
import { Export } from "../../parts/Export";
import type { Fields } from "../../parts/Form";
import { Field, Form, Pick } from "../../parts/Form";
import { IdField } from "../../parts/IdField";
import { Loaded } from "../../parts/Loaded";
import { Money } from "../../parts/Money";
import { Table } from "../../parts/Table";
import { go, linkTo } from "../../state/location";
import { useNames } from "../../state/names";
import { useOrg } from "../../state/viewer";
import type { Text } from "../../text/language";
import { t } from "../../text/language";
import { money } from "../../text/money";
import { count, percent } from "../../text/numbers";
import { addDays, when } from "../../text/time";
import { FixedCostForm } from "./FixedCosts";
import { MonthSteps, useMonth } from "./Months";

type Result = Schema["Reconciliation"];
type Cause = Schema["BillRow"]["cause"];

const ON_TERMS: Text =
  "Give this provider the multiplier {times} under Prices, then reprice the month.";
const REPLACED: Text =
  "It replaces {amount} that an earlier bill had for these days. If that was another account's, load that one again, with a name.";
const LEFT_OUT: Text = "Rows left out, for services that are not AI: {rows}.";
const CAUSES: Record<Cause, [name: Text, remedy?: Text]> = {
  match: ["Agrees"],
  rounding: ["Rounding"],
  discount: ["A discount", ON_TERMS],
  surcharge: ["A surcharge", ON_TERMS],
  fee: ["A fee", "It belongs to no call. To pass it on, make it a fixed cost."],
  unpriced: ["Unpriced", "Set a price and settle, under Data quality."],
  approximate: ["Approximate", "Set a price that covers these calls, then reprice the month."],
  unmeasured: [
    "Not measured",
    "Some calls ended without their usage. Fetch batches' results through the proxy.",
  ],
  not_metered: ["Not seen by Meterbook", "Send these calls through the proxy, or import them."],
  not_billed: [
    "Not on this bill",
    "Load the bills of your other accounts, or look for an import that counts twice.",
  ],
  billed_apart: [
    "Billed apart",
    "Anthropic's cost reports leave out the priority tier. Check its own invoice.",
  ],
};

export function Bills() {
  const [org_id, month] = [useOrg(), useMonth(1)];
  const query = useQuery({
    queryKey: ["bills", org_id],
    queryFn: () => getAll("/v1/bills", { org_id }),
  });
  const covering = query.data?.filter(
    (bill) => bill.first_day <= `${month}-31` && bill.last_day >= month,
  );
  const nextMonth = addDays(`${month}-01`, 31).slice(0, 7);
  return (
    <>
      <div className="page-head">
        <h2>{t("Bills for {month}", { month })}</h2>
        <div className="controls">
          <MonthSteps month={month} />
          <Export
            label={t("Export as FOCUS")}
            path="/v1/exports/focus"
            params={{ org_id, tz: "UTC", start: `${month}-01`, end: `${nextMonth}-01` }}
          />
          <Opener label={t("Load a bill")} kind="primary">
            {(close) => <Upload done={close} />}
          </Opener>
        </div>
      </div>
      {[...new Set(covering?.map((bill) => bill.provider))].map((provider) => (
        <Reconciled key={`${month} ${provider}`} month={month} provider={provider} />
      ))}
      <Card
        title={t("Stored bills")}
        note={t("A bill is kept apart from the books, and changes no total.")}
      >
        <Loaded query={query}>
          {(rows) => (
            <Table<Schema["BillItem"]>
              label={t("Stored bills")}
              rows={rows}
              empty={t("Load a provider's cost export to check the books against it.")}
              columns={[
                {
                  title: t("Provider"),
                  value: (row) => [row.provider, row.name].filter(Boolean).join(" · "),
                },
                { title: t("First day"), value: (row) => when(row.first_day, "date"), minor: true },
                { title: t("Last day"), value: (row) => when(row.last_day, "date"), minor: true },
                { title: t("Billed"), value: (row) => row.billed_micros, numeric: true },
                { title: t("Actions"), cell: (row) => <Removal of={row} /> },
              ]}
            />
          )}
        </Loaded>
      </Card>
    </>
  );
}

function Reconciled({ month, provider }: { month: string; provider: string }) {
  const [query, nameOf] = [
    useGet("/v1/reconciliation", { org_id: useOrg(), month, provider }),
    useNames(),
  ];
  if (query.error instanceof ApiError && query.error.status === 404) return null;
  return (
    <Card title={nameOf("provider", provider)}>
      <Loaded query={query}>{(answer) => <Differences answer={answer} />}</Loaded>
    </Card>
  );
}

function Differences({ answer }: { answer: Result }) {
  const { explained_per_mille: explained, booked_on_other_days_micros: elsewhere } = answer;
  const remedy = (cause: Cause) => {
    const text = CAUSES[cause][1];
    return text && t(text, { times: answer.multiplier ?? "" });
  };
  return (
    <>
      <p className="headline">
        {explained === null
          ? t("Nothing was billed.")
          : t("The books explain {share} of this bill.", { share: percent(explained / 1000) })}
      </p>
      <Facts
        facts={[
          [t("Billed"), <Money key="billed" micros={answer.billed_micros} />],
          [t("In the books"), <Money key="booked" micros={answer.booked_micros} />],
          [t("Difference"), <Money key="difference" micros={answer.difference_micros} />],
          [t("Days on the bill, in UTC"), count(answer.days)],
          [t("In the books on other days"), <Money key="other" micros={elsewhere} />],
        ]}
      />
      {!!answer.causes.length && (
        <Table<Result["causes"][number]>
          label={t("Likely cause")}
          rows={answer.causes}
          columns={[
            { title: t("Likely cause"), value: (row) => t(CAUSES[row.cause][0]) },
            {
              title: t("What to do"),
              value: (row) => remedy(row.cause),
              cell: ({ cause, difference_micros }) => (
                <span className="wrapping">
                  {remedy(cause)}{" "}
                  {cause === "fee" && difference_micros > 0n && (
                    <PassOn of={answer} micros={difference_micros} />
                  )}
                </span>
              ),
            },
            { title: t("Difference"), value: (row) => row.difference_micros, numeric: true },
          ]}
        />
      )}
      <AsTable>
        <Table<Schema["BillRow"]>
          sortable
          csv="reconciliation"
          label={t("By day and model")}
          rows={answer.rows}
          columns={[
            { title: t("Day"), value: (row) => row.day },
            { title: t("Model"), value: (row) => row.model },
            { title: t("Likely cause"), value: (row) => t(CAUSES[row.cause][0]), minor: true },
            exactColumn(t("Billed"), (row) => row.billed_micros, true),
            exactColumn(t("In the books"), (row) => row.booked_micros, true),
            exactColumn(t("Difference"), (row) => row.difference_micros),
          ]}
        />
      </AsTable>
    </>
  );
}

function PassOn({ of: { month, provider }, micros }: { of: Result; micros: bigint }) {
  const cost = { amount_micros: micros, from_month: month, to_month: month };
  const where = { provider: [provider] };
  return (
    <Opener label={t("Pass it on")} kind="quiet">
      {(close) => <FixedCostForm cost={{ ...cost, split_by: "spend", where }} done={close} />}
    </Opener>
  );
}

function Upload({ done }: { done: () => void }) {
  const [org_id, [file, setFile]] = [useOrg(), useState<File>()];
  const [order, mark] = [useState<"" | "dmy" | "mdy">(""), useState<"" | "." | ",">("")];
  async function load(field: Fields) {
    const params = {
      org_id,
      provider: field("provider").trim() || undefined,
      name: field("name").trim() || undefined,
      date_order: order[0] || undefined,
      decimal_mark: mark[0] || undefined,
    };
    const answer = await send("POST", withParams("/v1/bills", params), file);
    const { items, left_out_rows }: Schema["LoadedBill"] = await answer.json();
    go(linkTo({ month: items[0]?.last_day.slice(0, 7) }));
    const notes = items.flatMap(({ replaced_micros: micros }) =>
      micros === null ? [] : [t(REPLACED, { amount: money(micros) })],
    );
    if (left_out_rows) notes.push(t(LEFT_OUT, { rows: count(left_out_rows) }));
    if (notes.length) return [t("Loaded."), ...notes].join(" ");
  }
  return (
    <Form submit={t("Load")} action={load} done={done}>
      <Field
        label={t("File")}
        type="file"
        required
        onChange={(event) => setFile(event.target.files?.[0])}
        hint={t(
          "Anthropic's or OpenAI's cost export, a FOCUS file, or a table of day, model and amount.",
        )}
      />
      <IdField
        of="provider"
        label={t("Provider")}
        name="provider"
        hint={t("Only if the file does not name it.")}
      />
      <Field
        label={t("Name")}
        name="name"
        hint={t("Only to tell two accounts with one provider apart.")}
      />
      <Pick
        label={t("How dates are written")}
        state={order}
        options={[
          ["", t("Work it out")],
          ["dmy", t("Day first: 31/12/2026")],
          ["mdy", t("Month first: 12/31/2026")],
        ]}
      />
      <Pick
        label={t("How amounts are written")}
        state={mark}
        options={[
          ["", t("Work it out")],
          [".", "1,234.56"],
          [",", "1.234,56"],
        ]}
      />
    </Form>
  );
}

function Removal({ of: { provider, name, first_day, last_day } }: { of: Schema["BillItem"] }) {
  const path = withParams(`/v1/bills/${encodeURIComponent(provider)}`, {
    org_id: useOrg(),
    name: name || undefined,
  });
  return (
    <Confirm
      label={t("Remove")}
      title={[provider, name].filter(Boolean).join(" · ")}
      submit={t("Remove this bill")}
      action={() => send("DELETE", path)}
    >
      {t("This removes all its days, from {first} to {last}. No total changes.", {
        first: when(first_day, "date"),
        last: when(last_day, "date"),
      })}
    </Confirm>
  );
}

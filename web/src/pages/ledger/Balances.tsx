import { useState } from "react";
import { bookEntry } from "../../api/entries";
import { useGet } from "../../api/queries";
import type { Schema } from "../../api/types";
import { Card } from "../../parts/Card";
import { Opener } from "../../parts/Dialog";
import { Field, type Fields, Form, Pick } from "../../parts/Form";
import { IdField, useBalances, useSeen } from "../../parts/IdField";
import { Loaded } from "../../parts/Loaded";
import { Table } from "../../parts/Table";
import { freshLinkTo } from "../../state/location";
import { useDirectory, useFullName, useNames } from "../../state/names";
import { ALL_TIME } from "../../state/range";
import { useOrg, useViewer } from "../../state/viewer";
import { books } from "../../text/books";
import { t, word } from "../../text/language";
import { parseMicros } from "../../text/money";

export function Balances() {
  const nameOf = useNames();
  const accounts = useDirectory().data?.filter((entry) => entry.kind === "account");
  const teams = new Map(accounts?.map((entry) => [entry.id, entry.team]));
  const [query, seen] = [useBalances(), new Set(useSeen("account"))];
  const plans = { org_id: useOrg(), ...ALL_TIME, plan: "subscription", limit: 10_000 };
  const enabled = useViewer().has_plans;
  const used = useGet("/v1/stats/analysis", { ...plans, by: "account" }, { enabled }).data;
  const onPlans = new Map(used?.rows.map((row) => [row.account, row.amount_micros]));
  const apart = {
    title: t("Taken by subscriptions"),
    value: (row: Schema["Balance"]) => onPlans.get(row.account_id),
    numeric: true,
  };
  // An undone import leaves accounts that have nothing.
  const isReal = ({ account_id, balance_micros }: Schema["Balance"]) =>
    balance_micros || seen.has(account_id) || teams.has(account_id);
  return (
    <Card
      title={t("Balances")}
      note={t("Top-ups less spend, over all time")}
      actions={
        <Opener label={t("Top up")} kind="primary">
          {(close) => <TopUp done={close} />}
        </Opener>
      }
    >
      <Loaded query={query} tall>
        {(rows) => (
          <Table<Schema["Balance"]>
            sortable
            csv="balances"
            label={t("Balances")}
            rows={rows.filter(isReal)}
            empty={t("Nothing has been booked yet.")}
            link={(row) =>
              freshLinkTo("ledger", { tab: "entries", account: row.account_id, ...ALL_TIME })
            }
            columns={[
              { title: t("Person"), value: (row) => nameOf("account", row.account_id) },
              { title: t("Team"), value: (row) => teams.get(row.account_id), minor: true },
              { title: t("Balance"), value: (row) => row.balance_micros, numeric: true },
              ...(onPlans.size ? [apart] : []),
              {
                title: t("Actions"),
                cell: ({ account_id }) => (
                  <Opener label={t("Top up")} title={nameOf("account", account_id)} kind="quiet">
                    {(close) => <TopUp account={account_id} done={close} />}
                  </Opener>
                ),
              },
            ]}
          />
        )}
      </Loaded>
    </Card>
  );
}

function TopUp({ account, done }: { account?: string; done: () => void }) {
  const [org_id, fullName] = [useOrg(), useFullName()];
  const kind = useState<"topup" | "adjustment">("topup");
  function book(field: Fields) {
    const account_id = account ?? field("account").trim();
    const amount_micros = parseMicros(field("amount"));
    return bookEntry(
      { org_id, kind: kind[0], account_id, amount_micros, reason: field("reason") },
      fullName(account_id),
    );
  }
  return (
    <Form submit={t("Book the entry")} action={book} done={done}>
      {account === undefined && (
        <IdField of="account" label={t("Person")} name="account" required />
      )}
      <Field
        label={t("Amount in {currency}", { currency: books.currency })}
        name="amount"
        required
        hint={t("Only an adjustment can be negative. An entry cannot be taken back.")}
      />
      <Pick
        label={t("Kind")}
        state={kind}
        options={[
          ["topup", word("topup")],
          ["adjustment", word("adjustment")],
        ]}
      />
      <Field label={t("Reason")} name="reason" />
    </Form>
  );
}

import { useQuery } from "@tanstack/react-query";
import { useState } from "react";
import { getAll, post } from "../../api/client";
import type { Schema } from "../../api/types";
import { Card } from "../../parts/Card";
import { exactColumn } from "../../parts/columns";
import { Opener } from "../../parts/Dialog";
import { Field, type Fields, Form, Pick, useEntryId } from "../../parts/Form";
import { IdField } from "../../parts/IdField";
import { Loaded } from "../../parts/Loaded";
import { Table } from "../../parts/Table";
import { freshLinkTo } from "../../state/location";
import { useDirectory, useNames } from "../../state/names";
import { ALL_TIME } from "../../state/range";
import { useOrg } from "../../state/viewer";
import { books } from "../../text/books";
import { t, word } from "../../text/language";
import { parseMicros } from "../../text/money";

export function Balances() {
  const [org_id, nameOf] = [useOrg(), useNames()];
  const accounts = useDirectory().data?.filter((entry) => entry.kind === "account");
  const teams = new Map(accounts?.map((entry) => [entry.id, entry.team]));
  const query = useQuery({
    queryKey: ["balances", org_id],
    queryFn: () => getAll("/v1/ledger/balances", { org_id }),
  });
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
            rows={rows}
            empty={t("Nothing has been booked yet.")}
            link={(row) =>
              freshLinkTo("ledger", { tab: "entries", account: row.account_id, ...ALL_TIME })
            }
            columns={[
              { title: t("Person"), value: (row) => nameOf("account", row.account_id) },
              { title: t("Team"), value: (row) => teams.get(row.account_id), minor: true },
              exactColumn(t("Balance"), (row) => row.balance_micros),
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
  const [org_id, entry_id] = [useOrg(), useEntryId()];
  const kind = useState<"topup" | "adjustment">("topup");
  const book = (field: Fields) =>
    post("/v1/ledger/entries", {
      org_id,
      entry_id,
      kind: kind[0],
      account_id: account ?? field("account").trim(),
      amount_micros: parseMicros(field("amount")),
      reason: field("reason"),
    });
  return (
    <Form submit={t("Book the entry")} action={book} done={done}>
      {account === undefined && (
        <IdField of="account" label={t("Account id")} name="account" required />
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

import { useState } from "react";
import { post } from "../../api/client";
import { usePage } from "../../api/queries";
import type { Schema } from "../../api/types";
import { Card, Facts } from "../../parts/Card";
import { exactColumn, timeColumn } from "../../parts/columns";
import { Opener } from "../../parts/Dialog";
import { Field, type Fields, Form, Pick } from "../../parts/Form";
import { IdField } from "../../parts/IdField";
import { Loaded } from "../../parts/Loaded";
import { Money } from "../../parts/Money";
import { Table } from "../../parts/Table";
import { linkTo } from "../../state/location";
import { useFullName, useNames } from "../../state/names";
import { useOrg } from "../../state/viewer";
import { t } from "../../text/language";
import { exactMoney } from "../../text/money";
import { UNKNOWN } from "../../text/numbers";
import { when } from "../../text/time";

type Review = Schema["ReviewItem"];

export function Reviews() {
  const nameOf = useNames();
  const { query, paging } = usePage("/v1/reviews", { org_id: useOrg(), limit: 10 });
  return (
    <Card title={t("Reviews")} note={t("Calls whose owner is in doubt.")}>
      <Loaded query={query}>
        {({ items }) => (
          <Table<Review>
            label={t("Reviews")}
            rows={items}
            paging={paging}
            empty={t("No owner is in doubt.")}
            link={(row) => linkTo({ event: row.event_id })}
            columns={[
              timeColumn(t("Time"), (row) => row.event_time),
              { title: t("Key"), value: (row) => nameOf("key", row.key), minor: true },
              {
                title: t("Reported owner"),
                value: (row) =>
                  row.reported_account_id && nameOf("account", row.reported_account_id),
                minor: true,
              },
              { title: t("Reason"), value: reasonOf, minor: true },
              {
                ...exactColumn(t("Amount"), (row: Review) => row.settled_micros),
                cell: (row) =>
                  row.settled_micros ? <Money micros={row.settled_micros} exact /> : UNKNOWN,
              },
              {
                title: t("Actions"),
                cell: (row) => (
                  <Opener label={t("Resolve")} kind="quiet">
                    {(close) => <Resolution of={row} done={close} />}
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

type Needed = "event_id" | "event_time" | "model" | "key" | "settled_micros" | "completion_source";
type Doubtful = { [Name in Needed]: Review[Name] } & Partial<Review>;

export function Resolution({ of, done }: { of: Doubtful; done: () => void }) {
  const [nameOf, fullName, org_id] = [useNames(), useFullName(), useOrg()];
  const to = useState<Schema["Resolution"]["to"]>("account");
  async function resolve(field: Fields) {
    await post("/v1/reviews/resolve", {
      org_id,
      event_id: of.event_id,
      to: to[0],
      account_id: field("account").trim() || null,
      reason: field("reason"),
      only_if_open: of.state === "open",
    });
    if (to[0] !== "dismissed")
      return t("Billed to {party}.", { party: fullName(field("account")) });
  }
  return (
    <Form submit={t("Book the decision")} action={resolve} done={done}>
      <p className="muted">{reasonOf(of)}</p>
      <Facts
        facts={[
          [t("Time"), when(of.event_time)],
          [t("Model"), of.model],
          [t("Key"), nameOf("key", of.key)],
          [t("Amount"), of.settled_micros ? exactMoney(of.settled_micros) : UNKNOWN],
        ]}
      />
      <Pick
        label={t("Bill it to")}
        state={to}
        options={[
          ["account", t("A person")],
          ["org", t("The org itself")],
          ["dismissed", t("Nobody: dismiss it")],
        ]}
      />
      {to[0] === "account" && (
        <IdField
          introduces
          of="account"
          label={t("Person")}
          name="account"
          required
          initial={of.reported_account_id ? [of.reported_account_id] : []}
        />
      )}
      <Field label={t("Reason")} name="reason" />
    </Form>
  );
}

function reasonOf({ completion_source }: Doubtful) {
  if (completion_source === "no_virtual_key") return t("The call names no key");
  const isUnowned = completion_source === "no_control_event";
  return t(
    isUnowned
      ? "No owner of this key was in force at the time"
      : "The call disagrees with what is known of its key",
  );
}

import { useState } from "react";
import type { Schema } from "../../api/types";
import type { Fields } from "../../parts/Form";
import { Field, Form } from "../../parts/Form";
import { IdField } from "../../parts/IdField";
import type { Effect } from "../../parts/Previewed";
import { Previewed, sumOf } from "../../parts/Previewed";
import { useNames } from "../../state/names";
import { useOrg } from "../../state/viewer";
import { t } from "../../text/language";
import { dateAt, when } from "../../text/time";

export function AssignKey({ id, done }: { id: string; done: () => void }) {
  const [org_id, nameOf] = [useOrg(), useNames()];
  const [asked, setAsked] = useState<Schema["Assignment"]>();
  function effect(parts: Schema["Assigned"][]): Effect {
    const [moved, next] = [parts.flatMap((part) => part.moved), parts[0]?.next_owner];
    return {
      micros: moved.reduce((sum, each) => sum + (each.amount_micros ?? 0n), 0n),
      facts: [
        [t("New owner"), nameOf("account", asked?.account_id)],
        [t("Attempts"), sumOf(moved, "executions")],
      ],
      note: next
        ? t("It lasts only until {date}. From then on the key stays with {name}.", {
            date: when(next.since, "date"),
            name: nameOf("account", next.account_id),
          })
        : t("Past spend moves by corrections, and later calls follow."),
    };
  }
  if (asked)
    return (
      <Previewed
        path="/v1/keys/assign"
        body={asked}
        submit={t("Assign and move")}
        done={done}
        effect={effect}
      />
    );
  const look = (field: Fields) =>
    setAsked({ org_id, key: id, account_id: field("account"), effective_from: field("from") });
  return (
    <Form submit={t("Preview")} action={look} readOnly>
      <IdField introduces of="account" label={t("Person")} name="account" required />
      <Field
        label={t("In force from")}
        name="from"
        type="date"
        required
        defaultValue={`${dateAt(Date.now()).slice(0, 7)}-01`}
      />
    </Form>
  );
}

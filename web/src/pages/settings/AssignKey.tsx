import { useState } from "react";
import { postAll } from "../../api/client";
import type { Schema } from "../../api/types";
import { Facts } from "../../parts/Card";
import { Field, type Fields, Form } from "../../parts/Form";
import { IdField } from "../../parts/IdField";
import { Money } from "../../parts/Money";
import { useNames } from "../../state/names";
import { useOrg } from "../../state/viewer";
import { t } from "../../text/language";
import { count } from "../../text/numbers";
import { dateAt, when } from "../../text/time";

type Assignment = Schema["Assignment"];

async function assign(asked: Assignment) {
  const parts = await postAll("/v1/keys/assign", asked);
  const total = { asked, executions: 0, micros: 0n, next: parts[0]?.next_owner };
  for (const part of parts) {
    for (const { executions = 0, amount_micros = 0n } of part.moved) {
      total.executions += executions;
      total.micros += amount_micros;
    }
  }
  return total;
}

export function AssignKey({ id, done }: { id: string; done: () => void }) {
  const [org_id, nameOf] = [useOrg(), useNames()];
  const [preview, setPreview] = useState<Awaited<ReturnType<typeof assign>>>();
  if (preview) {
    const { asked, executions, micros, next } = preview;
    return (
      <Form
        key="commit"
        submit={t("Assign and move")}
        action={() => assign({ ...asked, commit: true })}
        done={done}
      >
        <p className="muted">
          {next
            ? t(
                "This is a preview. It lasts only until {date}. From then on the key stays with {name}.",
                { date: when(next.since, "date"), name: nameOf("account", next.account_id) },
              )
            : t("This is a preview. Past spend moves by corrections, and later calls follow.")}
        </p>
        <Facts
          facts={[
            [t("New owner"), nameOf("account", asked.account_id)],
            [t("Attempts"), count(executions)],
            [t("Spend"), <Money key="spend" micros={micros} exact />],
          ]}
        />
      </Form>
    );
  }
  const look = async (field: Fields) =>
    setPreview(
      await assign({
        org_id,
        key: id,
        account_id: field("account").trim(),
        effective_from: field("from"),
      }),
    );
  return (
    <Form submit={t("Preview")} action={look} readOnly>
      <IdField of="account" label={t("Person")} name="account" required />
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

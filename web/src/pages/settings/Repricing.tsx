import { useState } from "react";
import type { Schema } from "../../api/types";
import { Opener } from "../../parts/Dialog";
import type { Fields } from "../../parts/Form";
import { Field, Form } from "../../parts/Form";
import { IdField } from "../../parts/IdField";
import type { Effect } from "../../parts/Previewed";
import { Previewed, spendOf, sumOf } from "../../parts/Previewed";
import { useOrg } from "../../state/viewer";
import { t } from "../../text/language";
import { addDays, dateAt } from "../../text/time";

export function pricingEffect(parts: Schema["PricingResult"][]): Effect {
  return {
    micros: spendOf(parts),
    facts: [
      [t("Attempts"), sumOf(parts, "executions")],
      [t("Still unpriced"), sumOf(parts, "without_price")],
    ],
    note: t("The change is booked today, for the days of the calls."),
  };
}

export function Reprice() {
  return <Opener label={t("Reprice")}>{(close) => <Repricing done={close} />}</Opener>;
}

function Repricing({ done }: { done: () => void }) {
  const [org_id, today] = [useOrg(), dateAt(Date.now())];
  const [asked, setAsked] = useState<Schema["PricingRequest"]>();
  if (asked)
    return (
      <Previewed
        path="/v1/ledger/reprice"
        body={asked}
        submit={t("Reprice now")}
        done={done}
        effect={pricingEffect}
      />
    );
  const look = (field: Fields) =>
    setAsked({
      org_id,
      model: field("model") || null,
      start: field("first"),
      end: addDays(field("last"), 1),
    });
  return (
    <Form submit={t("Preview")} action={look} readOnly>
      <p className="muted">{t("Gives past calls the prices that are now known for their time.")}</p>
      <IdField of="model" label={t("Only this model")} name="model" />
      <div className="pair">
        <Field
          label={t("First day")}
          name="first"
          type="date"
          required
          defaultValue={`${today.slice(0, 8)}01`}
        />
        <Field label={t("Last day")} name="last" type="date" required defaultValue={today} />
      </div>
    </Form>
  );
}

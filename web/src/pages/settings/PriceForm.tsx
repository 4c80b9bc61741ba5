import { post } from "../../api/client";
import { Field, type Fields, Form } from "../../parts/Form";
import { IdField } from "../../parts/IdField";
import { ALL_TIME } from "../../state/range";
import { books } from "../../text/books";
import { t, word } from "../../text/language";
import { dateAt } from "../../text/time";

interface Props {
  /** A model that has had no price, which its first price must cover from the beginning. */
  model?: string;
  submit: string;
  done: () => void;
}

export const DECIMAL = { inputMode: "decimal", pattern: "\\d*\\.?\\d+", title: "1.25" } as const;

export function PriceForm({ model, submit, done }: Props) {
  function save(field: Fields) {
    const optional = (name: string) => field(name).trim() || undefined;
    const price = {
      model: model ?? field("model").trim(),
      effective_from: field("from"),
      input: field("input"),
      output: field("output"),
      cache_read: optional("cache_read"),
      cache_write: optional("cache_write"),
      cache_write_1h: optional("cache_write_1h"),
      multiplier: optional("multiplier"),
      provider: optional("provider"),
      tier: optional("tier"),
    };
    return post("/v1/prices", { prices: [price] });
  }
  const rate = (name: string, required = false) => (
    <Field {...DECIMAL} label={word(name)} name={name} required={required} />
  );
  return (
    <Form submit={submit} action={save} done={done}>
      {!model && <IdField of="model" label={t("Model")} name="model" required />}
      <p className="muted">
        {t("In {currency}, for a million tokens. Cache rates left empty follow the input's.", {
          currency: books.currency,
        })}
      </p>
      <div className="pair">
        {rate("input", true)}
        {rate("output", true)}
        {rate("cache_read")}
        {rate("cache_write")}
      </div>
      <Field
        label={t("In force from")}
        name="from"
        type="date"
        required
        defaultValue={model ? ALL_TIME.start : dateAt(Date.now())}
      />
      <details>
        <summary>{t("More")}</summary>
        <div className="pair">
          {rate("cache_write_1h")}
          <Field {...DECIMAL} label={t("Multiplier")} name="multiplier" placeholder="1" />
          <Field label={t("Only for the provider")} name="provider" />
          <Field label={t("Only for the tier")} name="tier" />
        </div>
      </details>
    </Form>
  );
}

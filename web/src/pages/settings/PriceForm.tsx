import { useState } from "react";
import type { Schema } from "../../api/types";
import { Field, type Fields, Form, Pick } from "../../parts/Form";
import { IdField } from "../../parts/IdField";
import { ALL_TIME } from "../../state/range";
import { books } from "../../text/books";
import { t, word } from "../../text/language";
import { dateAt } from "../../text/time";
import { unitName } from "../../text/unitNames";

interface Props {
  /** A model that has had no price, which its first price must cover from the beginning. */
  model?: string;
  submit: string;
  action: (price: Schema["Price"]) => unknown;
  done?: () => void;
  readOnly?: boolean;
}

const KINDS = {
  tokens: "Rates for tokens",
  units: "Rates for other units",
  same: "The price of another model",
} as const;
const UNITS = [
  "images",
  "input_audio_seconds",
  "input_characters",
  "input_audio_tokens",
  "output_audio_tokens",
  "input_image_tokens",
  "output_image_tokens",
  "web_searches",
  "storage_searches",
  "code_executions",
];

export const DECIMAL = { inputMode: "decimal", pattern: "\\d*\\.?\\d+", title: "1.25" } as const;

export function PriceForm({ model, action, ...form }: Props) {
  const [kind, setKind] = useState<keyof typeof KINDS>("tokens");
  const [unitRows, setUnitRows] = useState([0]);
  function save(field: Fields) {
    const optional = (name: string) => field(name).trim() || undefined;
    const units = unitRows.map((row) => [field(`unit${row}`).trim(), optional(`rate${row}`)]);
    const price = {
      model: model ?? field("model").trim(),
      effective_from: field("from"),
      input: optional("input"),
      output: optional("output"),
      cache_read: optional("cache_read"),
      cache_write: optional("cache_write"),
      cache_write_1h: optional("cache_write_1h"),
      same_as: optional("same_as"),
      units: Object.fromEntries(units.filter(([, rate]) => rate)),
      multiplier: optional("multiplier"),
      provider: optional("provider"),
      tier: optional("tier"),
    };
    return action(price);
  }
  const rate = (name: string, required = false) => (
    <Field {...DECIMAL} label={word(name)} name={name} required={required} />
  );
  const unitFields = (
    <>
      <p className="muted">
        {t("Tokens and characters are priced by the million, and all else by one.")}
      </p>
      {unitRows.map((row) => (
        <div className="pair" key={row}>
          <Field
            label={t("Unit")}
            name={`unit${row}`}
            pattern="[a-z][a-z0-9_]*"
            required={kind === "units" && !row}
            suggestions={UNITS.map((unit) => [unit, unitName(unit)])}
          />
          <Field
            {...DECIMAL}
            label={t("Rate")}
            name={`rate${row}`}
            required={kind === "units" && !row}
          />
        </div>
      ))}
      <button
        type="button"
        className="quiet"
        onClick={() => setUnitRows([...unitRows, unitRows.length])}
      >
        {t("Add a unit")}
      </button>
    </>
  );
  return (
    <Form {...form} action={save}>
      {!model && <IdField of="model" label={t("Model")} name="model" required />}
      <Pick
        label={t("Priced by")}
        options={Object.entries(KINDS).map(([id, text]) => [id as typeof kind, t(text)])}
        state={[kind, setKind]}
      />
      {kind === "same" && (
        <IdField of="model" label={t("The other model")} name="same_as" required />
      )}
      {kind === "units" && unitFields}
      {kind === "tokens" && (
        <>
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
        </>
      )}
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
          {kind === "tokens" && rate("cache_write_1h")}
          <Field {...DECIMAL} label={t("Multiplier")} name="multiplier" placeholder="1" />
          <Field label={t("Only for the provider")} name="provider" />
          <Field label={t("Only for the tier")} name="tier" />
        </div>
        {kind === "tokens" && unitFields}
      </details>
    </Form>
  );
}

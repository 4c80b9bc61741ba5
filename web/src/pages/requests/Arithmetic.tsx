import type { Schema } from "../../api/types";
import { countColumn } from "../../parts/columns";
import { Table } from "../../parts/Table";
import { t, word } from "../../text/language";
import { decimalMoney, exactMoney } from "../../text/money";
import { count } from "../../text/numbers";

const NOT_BY_THE_TOKEN = ["web_search", "request"];

/** How an attempt's amount came about. Decimals are shifted as text, so no digit is lost. */
export function Arithmetic({ of }: { of: Schema["ExplainedExecution"] }) {
  const { arithmetic, priced_by } = of;
  const amount = exactMoney(of.settled_micros);
  if (priced_by === "unpriced")
    return <p className="muted">{t("No price is known for this model, so nothing was booked.")}</p>;
  if (priced_by === "reported")
    return <p className="muted">{t("The sender reported the amount: {amount}.", { amount })}</p>;
  if (priced_by === "converted")
    return (
      <p className="muted">
        {t("The sender reported dollars. At the rate {rate}, that is {amount}.", {
          rate: of.exchange_rate ?? "",
          amount,
        })}
      </p>
    );
  if (!arithmetic)
    return <p className="muted">{t("No usage was reported, so nothing was booked.")}</p>;

  const { terms, multiplier, version, above_input_tokens, exact_micros } = arithmetic;
  const inUnits = (micros: string) => decimalMoney(`${micros}e-6`, 6);
  const rateOf = ({ name, micros_each }: Schema["Term"]) =>
    NOT_BY_THE_TOKEN.includes(name)
      ? t("{price} each", { price: decimalMoney(`${micros_each}e-6`) })
      : t("{price} a million", { price: decimalMoney(micros_each) });
  return (
    <>
      <h4>{t("Price")}</h4>
      <Table<Schema["Term"]>
        label={t("Price")}
        rows={terms}
        columns={[
          { title: t("For"), value: (term) => word(term.name) },
          countColumn(t("Count"), (term) => term.count),
          { title: t("Rate"), value: rateOf, numeric: true },
          { title: t("Amount"), value: (term) => inUnits(term.micros), numeric: true },
        ]}
      />
      <p className="sum">
        {t("Sum × {multiplier} = {exact}, rounded once to", {
          multiplier,
          exact: inUnits(exact_micros),
        })}{" "}
        <strong>{amount}</strong>
      </p>
      <p className="muted">
        {t("Rates: {version}.", { version })}{" "}
        {!!above_input_tokens &&
          t("These apply above {n} prompt tokens.", { n: count(above_input_tokens) })}
      </p>
    </>
  );
}

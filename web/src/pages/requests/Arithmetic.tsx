import type { Schema } from "../../api/types";
import { Table } from "../../parts/Table";
import { type Text, t } from "../../text/language";
import { decimalMoney, exactMoney } from "../../text/money";
import { count, quantity } from "../../text/numbers";
import { unitName } from "../../text/unitNames";

const PER = new Map<number, Text>([
  [1, "{price} each"],
  [3600, "{price} an hour"],
  [1_000_000, "{price} a million"],
]);

function tierRates(_: string, tier: string) {
  return `, ${tier === "standard" ? t("standard rates") : t("{tier} rates", { tier })}`;
}

/** How an attempt's amount came about. */
export function Arithmetic({ of }: { of: Schema["ExplainedExecution"] }) {
  return (
    <>
      <Cost of={of} />
      {of.cost_micros !== of.settled_micros && (
        <p className="sum">
          {of.markup
            ? t("That is the cost. With the markup of × {markup}, the amount is", {
                markup: of.markup,
              })
            : t("That is the cost. The imported file gives the amount as")}{" "}
          <strong>{exactMoney(of.settled_micros)}</strong>
        </p>
      )}
    </>
  );
}

/** Decimals are shifted as text, so no digit is lost. */
function Cost({ of }: { of: Schema["ExplainedExecution"] }) {
  const { arithmetic, priced_by } = of;
  const amount = exactMoney(of.cost_micros);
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

  const { terms, factors, multiplier, version, above_input_tokens, exact_micros } = arithmetic;
  const inUnits = (micros: string) => decimalMoney(`${micros}e-6`, 6);
  const rateOf = ({ price, per }: Schema["Term"]) =>
    t(PER.get(per) ?? "{price} for {n}", { price: decimalMoney(price), n: count(per) });
  return (
    <>
      <h4>{t("Price")}</h4>
      <Table<Schema["Term"]>
        label={t("Price")}
        rows={terms}
        columns={[
          { title: t("For"), value: (term) => unitName(term.name) },
          { title: t("Count"), value: (term) => quantity(term.count), numeric: true },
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
        {t("Rates: {version}.", { version: version.replace(/, ([^,]+) rates$/, tierRates) })}{" "}
        {!!above_input_tokens &&
          t("These apply above {n} prompt tokens.", { n: count(above_input_tokens) })}{" "}
        {Object.entries(factors)
          .map(([cause, factor]) => t("They include × {factor} for {cause}.", { factor, cause }))
          .join(" ")}
      </p>
    </>
  );
}

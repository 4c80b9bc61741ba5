import type { Measures, Schema } from "../api/types";
import { doubtsIn } from "../text/doubts";
import { t, word } from "../text/language";
import { exactMoney, money } from "../text/money";
import { count } from "../text/numbers";

export function Money({ micros, exact }: { micros: bigint; exact?: boolean }) {
  return (
    <data value={String(micros)} title={exact ? undefined : exactMoney(micros)}>
      {exact ? exactMoney(micros) : money(micros)}
    </data>
  );
}

/** Why nothing was spent, if that is only because the cost is unknown. */
export function unknownSpend(of: Measures) {
  if (of.amount_micros) return undefined;
  if (of.unpriced) return t("Unpriced");
  if (of.unmeasured) return t("Not measured");
  return of.pending ? t("Pending") : undefined;
}

/** Without what subscriptions covered, where the answer tells that apart. */
export function paid(of: Measures) {
  return of.amount_micros - (of.subscription_micros ?? 0n);
}

export function marginOf(of: Measures) {
  return (of.margin_micros ?? 0n) - (of.subscription_margin_micros ?? 0n);
}

/** The server ranks with subscriptions added in, which is not the figure that is shown. */
export function byPaid(a: Measures, b: Measures) {
  return Number(paid(b) - paid(a));
}

function Roughly({ why }: { why: string }) {
  return (
    <abbr className="roughly" title={why || t("Approximate")}>
      ≈
    </abbr>
  );
}

export function Spend({ of, bare }: { of: Measures; bare?: boolean }) {
  const [unknown, onPlans] = [unknownSpend(of), of.subscription_micros ?? 0n];
  if (unknown) return <span className="unknown">{unknown}</span>;
  return (
    <>
      {!bare && !!of.unpriced && (
        <span className="badge warn">{t("+{n} unpriced", { n: count(of.unpriced) })}</span>
      )}{" "}
      {!bare && !!of.approximate && (
        <Roughly why={t("{n} approximate", { n: count(of.approximate) })} />
      )}
      {!!onPlans && (
        <span className="badge">{t("+{amount} on plans", { amount: money(onPlans) })}</span>
      )}{" "}
      <Money micros={paid(of)} />
    </>
  );
}

type Priced = Pick<
  Schema["RequestItem"],
  "amount_micros" | "unpriced" | "quality" | "approximate" | "approximate_reason"
> & {
  accounting?: string;
};

/** The amount of one request or one attempt. */
export function Amount({ of }: { of: Priced }) {
  const isKnown = !of.unpriced && of.quality !== "unmeasured";
  const pending = !of.quality && of.accounting === "pending" ? "pending" : undefined;
  if (of.amount_micros || (isKnown && !pending))
    return (
      <>
        {of.approximate && <Roughly why={doubtsIn(of.approximate_reason ?? "")} />}
        <Money micros={of.amount_micros} exact />
      </>
    );
  return (
    <span className="unknown">{of.unpriced ? t("Unpriced") : word(pending ?? "unmeasured")}</span>
  );
}

import type { Schema } from "../api/types";
import type { Dimension } from "../state/dimensions";
import { dimensionName } from "../state/dimensions";
import { go, linkTo, useLocation } from "../state/location";
import { useNames } from "../state/names";
import { usePeriods } from "../state/periods";
import type { Text } from "../text/language";
import { t } from "../text/language";
import { exactMoney, money } from "../text/money";
import { Card } from "./Card";
import { Opener } from "./Dialog";
import { Empty, Loaded } from "./Loaded";
import { DatesForm, spanText } from "./RangePicker";

type Answer = Schema["SpendChange"];

/** For a part that added to the spend, and for one that took from it. */
const CAUSES: Record<keyof Schema["Causes"], [Text, Text]> = {
  calls_micros: ["More calls added {amount}.", "Fewer calls saved {amount}."],
  mix_micros: ["A dearer mix of models added {amount}.", "A cheaper mix of models saved {amount}."],
  size_micros: ["Larger calls added {amount}.", "Smaller calls saved {amount}."],
  cache_micros: ["Less use of the cache added {amount}.", "More use of the cache saved {amount}."],
  prices_micros: ["Higher prices added {amount}.", "Lower prices saved {amount}."],
  refunds_micros: ["Smaller refunds added {amount}.", "Refunds took off {amount}."],
};

const sizeOf = (micros: bigint) => (micros < 0n ? -micros : micros);

export function WhyItChanged() {
  const query = usePeriods("amount_micros").change;
  const previous = query.data?.previous;
  const isChosen = useLocation().params.has("against");
  const choose = (
    <Opener readOnly label={t("Compare with…")} kind="quiet">
      {(close) => (
        <DatesForm
          span={previous ?? { start: "" }}
          apply={({ start, end }) => go(linkTo({ against: `${start}_${end}` }))}
          done={close}
        />
      )}
    </Opener>
  );
  return (
    <Card
      title={t("Why it changed")}
      note={previous && t("Against {period}", { period: spanText(previous) })}
      actions={
        <>
          {isChosen && (
            <button
              type="button"
              className="quiet"
              onClick={() => go(linkTo({ against: undefined }))}
            >
              {t("Use the period before")}
            </button>
          )}
          {choose}
        </>
      }
    >
      <Loaded query={query}>{(answer) => <Sentences of={answer} />}</Loaded>
    </Card>
  );
}

function Sentences({
  of: { previous, current, difference_micros, causes, movers, names },
}: {
  of: Answer;
}) {
  const nameOf = useNames(names);
  if (!previous.totals.amount_micros)
    return <Empty>{t("Nothing was spent in that period.")}</Empty>;
  const parts = (Object.entries(causes) as [keyof typeof CAUSES, bigint][])
    .filter(([, micros]) => micros)
    .sort(([, a], [, b]) => Number(sizeOf(b) - sizeOf(a)));
  const moved = Object.entries(movers).flatMap(([name, [first]]) =>
    first ? [{ name: name as Dimension, ...first }] : [],
  );
  const isIncomplete = [previous, current].some(({ totals }) => totals.unpriced);
  return (
    <div className="sentences">
      <strong>
        {difference_micros
          ? t(difference_micros < 0n ? "Spend fell by {amount}." : "Spend rose by {amount}.", {
              amount: money(sizeOf(difference_micros)),
            })
          : t("Spend did not change.")}
      </strong>
      <ul>
        {parts.map(([cause, micros]) => (
          <li key={cause} title={exactMoney(micros)}>
            {t(CAUSES[cause][micros > 0n ? 0 : 1], { amount: money(sizeOf(micros)) })}
          </li>
        ))}
      </ul>
      {moved.map(({ name, id, before_micros, after_micros }) => (
        <p key={name} className="muted">
          {t("{dimension} that moved most: {name}, from {before} to {after}.", {
            dimension: dimensionName(name),
            name: nameOf(name, id),
            before: money(before_micros),
            after: money(after_micros),
          })}
        </p>
      ))}
      {isIncomplete && <p className="muted">{t("Unpriced calls are in neither total.")}</p>}
    </div>
  );
}

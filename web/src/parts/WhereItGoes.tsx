import { useGet } from "../api/queries";
import { useSelectionOf } from "../state/periods";
import { useSelection } from "../state/viewer";
import { t, word } from "../text/language";
import { money } from "../text/money";
import { percent, ratio } from "../text/numbers";
import { dateAt } from "../text/time";
import { unitName } from "../text/unitNames";
import { Card } from "./Card";
import { Empty, Loaded } from "./Loaded";
import { Money } from "./Money";

const BUCKETS = ["input", "cache_read", "cache_write", "output"];

export function WhereItGoes() {
  const query = useGet("/v1/stats/kinds", useSelectionOf("amount_micros").selection);
  const nameOf = (kind: string) =>
    kind === "reported"
      ? t("As senders reported it")
      : BUCKETS.includes(kind)
        ? word(kind)
        : unitName(kind);
  return (
    <Card title={t("Where it goes")}>
      <Loaded query={query}>
        {({ rows, amount_micros, cache_saved_micros: saved }) => (
          <div className="sentences">
            {!rows.length && <Empty />}
            <ul className="top-list">
              {rows.map((row) => (
                <li key={row.kind}>
                  <span className="bar">
                    <i
                      style={{
                        width: `${(100 * Number(row.amount_micros)) / Number(rows[0]?.amount_micros)}%`,
                      }}
                    />
                    <span>{nameOf(row.kind)}</span>
                  </span>
                  <span className="muted">
                    {percent(ratio(Number(row.amount_micros), Number(amount_micros)))}
                  </span>
                  <Money micros={row.amount_micros} />
                </li>
              ))}
            </ul>
            {saved > 0n && <p>{t("Caching saved {amount}.", { amount: money(saved) })}</p>}
            {saved < 0n && (
              <p>{t("Caching cost {amount} more than it saved.", { amount: money(-saved) })}</p>
            )}
            <Forecast />
          </div>
        )}
      </Loaded>
    </Card>
  );
}

function Forecast() {
  const { unranged, range } = useSelection();
  // It is about this month, so it stands only beside a range that reaches today.
  const enabled = !range.span.end || range.span.end > dateAt(Date.now());
  // What subscriptions cover is not money, so it is forecast only if it is asked for.
  const { data, error } = useGet("/v1/stats/forecast", { plan: "api", ...unranged }, { enabled });
  if (!enabled || error || data?.expected_micros == null) return null;
  const [expected, low, high] = [data.expected_micros, data.low_micros, data.high_micros].map(
    (micros) => money(micros ?? 0n),
  ) as [string, string, string];
  return (
    <p>
      {t("This month is heading for {expected}, likely between {low} and {high}.", {
        expected,
        low,
        high,
      })}
    </p>
  );
}

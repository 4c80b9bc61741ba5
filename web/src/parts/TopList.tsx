import { get } from "../api/client";
import { saveCsv } from "../api/files";
import { useGet } from "../api/queries";
import type { Measures } from "../api/types";
import type { Dimension } from "../state/dimensions";
import { dimensionName, valueIn } from "../state/dimensions";
import { linkTo } from "../state/location";
import { filterFor, useNames } from "../state/names";
import { useDrawnPlan } from "../state/periods";
import { useSelection, useViewer } from "../state/viewer";
import { t } from "../text/language";
import { count } from "../text/numbers";
import { Card } from "./Card";
import { isUsed } from "./IdField";
import { Empty, Loaded } from "./Loaded";
import { paid, Spend, unknownSpend } from "./Money";

/** The largest values of one dimension, and all the rest, so that the list adds up. */
export function TopList({ title, by }: { title: string; by: Dimension }) {
  const { selection } = useSelection();
  const isUser = useViewer().role === "user";
  const params = { ...selection, by, plans: "apart" };
  const query = useGet("/v1/stats/analysis", { ...params, limit: isUser ? 20 : 8 });
  const { plan, onPlans } = useDrawnPlan();
  const sizeOf = (row: Measures) => Number(plan === "api" ? paid(row) : row.amount_micros);
  const nameOf = useNames(query.data?.names);
  async function save() {
    const { rows } = await get("/v1/stats/analysis", { ...params, limit: 10_000 });
    const cells = rows.map((row) => [
      nameOf(by, valueIn(row, by)),
      row.requests,
      unknownSpend(row) ? null : paid(row),
      ...(onPlans ? [row.subscription_micros] : []),
    ]);
    const apart = onPlans ? [t("On subscriptions")] : [];
    saveCsv(by, [[dimensionName(by), t("Requests"), t("Spend"), ...apart], ...cells]);
  }
  const more = isUser ? (
    <button type="button" className="quiet" onClick={save}>
      {t("Export CSV")}
    </button>
  ) : (
    <a href={linkTo({ by }, "explore")}>{t("See all")}</a>
  );
  return (
    <Card title={title} actions={more}>
      <Loaded query={query}>
        {({ rows, other }) => {
          if (!rows.length) return <Empty />;
          const listed = rows.filter(isUsed).sort((a, b) => sizeOf(b) - sizeOf(a));
          const most = Math.max(1, ...listed.map(sizeOf));
          return (
            <ul className="top-list">
              <li className="muted" aria-hidden>
                <span />
                <span>{t("Requests")}</span>
                <span>{t("Spend")}</span>
              </li>
              {listed.map((row) => {
                const [name, filter] = [
                  nameOf(by, valueIn(row, by)),
                  filterFor(by, valueIn(row, by)),
                ];
                const width = `${Math.max(0, (100 * sizeOf(row)) / most)}%`;
                return (
                  <li key={valueIn(row, by)}>
                    <a className="bar" href={filter && linkTo(filter)} title={name}>
                      <i style={{ width }} />
                      <span>{name}</span>
                    </a>
                    <a
                      className="muted"
                      href={filter && !isUser ? linkTo(filter, "requests") : undefined}
                    >
                      {count(row.requests)}
                    </a>
                    <span>
                      <Spend of={row} />
                    </span>
                  </li>
                );
              })}
              {!!(other.requests || other.amount_micros) && (
                <li className="muted">
                  <span className="bar">{t("All the rest")}</span>
                  <span>{count(other.requests)}</span>
                  <span>
                    <Spend of={other} />
                  </span>
                </li>
              )}
            </ul>
          );
        }}
      </Loaded>
    </Card>
  );
}

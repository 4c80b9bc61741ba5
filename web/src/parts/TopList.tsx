import { get } from "../api/client";
import { saveCsv } from "../api/files";
import { useGet } from "../api/queries";
import type { Dimension } from "../state/dimensions";
import { dimensionName, valueIn } from "../state/dimensions";
import { linkTo } from "../state/location";
import { filterFor, useNames } from "../state/names";
import { useSelection, useViewer } from "../state/viewer";
import { t } from "../text/language";
import { count } from "../text/numbers";
import { Card } from "./Card";
import { isUsed } from "./IdField";
import { Empty, Loaded } from "./Loaded";
import { Spend, unknownSpend } from "./Money";

/** The largest values of one dimension, and all the rest, so that the list adds up. */
export function TopList({ title, by }: { title: string; by: Dimension }) {
  const { selection } = useSelection();
  const isUser = useViewer().role === "user";
  const query = useGet("/v1/stats/analysis", {
    ...selection,
    by,
    plans: "apart",
    limit: isUser ? 20 : 8,
  });
  const nameOf = useNames(query.data?.names);
  async function save() {
    const { rows } = await get("/v1/stats/analysis", { ...selection, by, limit: 10_000 });
    const cells = rows.map((row) => [
      nameOf(by, valueIn(row, by)),
      row.requests,
      unknownSpend(row) ? null : row.amount_micros,
    ]);
    saveCsv(by, [[dimensionName(by), t("Requests"), t("Spend")], ...cells]);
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
          const most = Number(rows[0]?.amount_micros) || 1;
          return (
            <ul className="top-list">
              <li className="muted" aria-hidden>
                <span />
                <span>{t("Requests")}</span>
                <span>{t("Spend")}</span>
              </li>
              {rows.filter(isUsed).map((row) => {
                const [name, filter] = [
                  nameOf(by, valueIn(row, by)),
                  filterFor(by, valueIn(row, by)),
                ];
                const width = `${Math.max(0, (100 * Number(row.amount_micros)) / most)}%`;
                return (
                  <li key={valueIn(row, by)}>
                    <a className="bar" href={filter && linkTo(filter)} title={name}>
                      <i style={{ width }} />
                      <span className="cut">{name}</span>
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

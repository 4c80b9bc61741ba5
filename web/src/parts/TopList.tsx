import { useGet } from "../api/queries";
import type { Dimension } from "../state/dimensions";
import { linkTo } from "../state/location";
import { filterFor, useNames } from "../state/names";
import { useSelection, useViewer } from "../state/viewer";
import { t } from "../text/language";
import { count } from "../text/numbers";
import { Card } from "./Card";
import { Export } from "./Export";
import { Empty, Loaded } from "./Loaded";
import { Spend } from "./Money";

/** The largest values of one dimension, and all the rest, so that the list adds up. */
export function TopList({ title, by }: { title: string; by: Dimension }) {
  const { selection } = useSelection();
  const isUser = useViewer().role === "user";
  const query = useGet("/v1/stats/analysis", { ...selection, by, limit: isUser ? 20 : 8 });
  const nameOf = useNames(query.data?.names);
  const more = isUser ? (
    <Export path="/v1/exports/breakdown" params={{ ...selection, by }} />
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
              {rows.map((row) => {
                const [name, filter] = [nameOf(by, row[by]), filterFor(by, row[by])];
                const width = `${Math.max(0, (100 * Number(row.amount_micros)) / most)}%`;
                return (
                  <li key={row[by]}>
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

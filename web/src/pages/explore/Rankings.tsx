import { useGet } from "../../api/queries";
import type { Schema } from "../../api/types";
import { Card } from "../../parts/Card";
import { Select } from "../../parts/Choice";
import {
  durationColumn,
  linkedColumn,
  rateColumn,
  spendColumn,
  timeColumn,
  tokenColumn,
} from "../../parts/columns";
import { Loaded } from "../../parts/Loaded";
import { byPaid } from "../../parts/Money";
import { Table } from "../../parts/Table";
import { DIMENSIONS } from "../../state/dimensions";
import { linkTo, useChoice } from "../../state/location";
import { useNames } from "../../state/names";
import { useSelection } from "../../state/viewer";
import { t } from "../../text/language";

const { account, key, model, upstream, provider } = DIMENSIONS;
const RANKED = { account, key, model, upstream, provider };

export function Rankings() {
  const ranked = useChoice("rank", RANKED, "account");
  return (
    <Card
      title={t("Rankings")}
      actions={<Select label={t("By")} choices={RANKED} state={ranked} />}
    >
      <Ranking key={ranked[0]} by={ranked[0]} />
    </Card>
  );
}

function Ranking({ by }: { by: keyof typeof RANKED }) {
  const nameOf = useNames();
  const params = { ...useSelection().selection, by, plans: "apart", limit: 10_000 };
  const query = useGet("/v1/stats/rankings", params);
  return (
    <Loaded query={query} tall>
      {({ rows }) => (
        <Table<Schema["Ranked"]>
          sortable
          csv="rankings"
          label={t("Rankings")}
          rows={rows.toSorted(byPaid)}
          link={(row) => linkTo({ [by]: row.id }, "overview")}
          columns={[
            { title: t(RANKED[by]), value: (row) => nameOf(by, row.id) },
            spendColumn(),
            linkedColumn(
              t("Requests"),
              (row) => row.requests,
              (row) => linkTo({ [by]: row.id }, "requests"),
            ),
            rateColumn(t("Success rate"), (row) => row.success_rate, true),
            rateColumn(t("Canceled"), (row) => row.cancel_rate, true),
            tokenColumn(t("Tokens"), (row) => row.total_tokens, true),
            rateColumn(t("Cache hit rate"), (row) => row.cache_hit_rate, true),
            durationColumn(t("Mean latency"), (row) => row.mean_latency_ms, true),
            timeColumn(t("Last used"), (row) => row.last_used_at, true),
          ]}
        />
      )}
    </Loaded>
  );
}

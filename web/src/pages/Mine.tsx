import { useGet, usePage } from "../api/queries";
import type { Schema } from "../api/types";
import { Trend } from "../charts/Trend";
import { Card } from "../parts/Card";
import { Caveats } from "../parts/Caveats";
import { Switch } from "../parts/Choice";
import { timeColumn } from "../parts/columns";
import { Export } from "../parts/Export";
import { Loaded } from "../parts/Loaded";
import { Amount, Money } from "../parts/Money";
import { Outcome } from "../parts/Outcome";
import { Page } from "../parts/Page";
import { SpendStats } from "../parts/SpendStats";
import { Stat } from "../parts/Stat";
import { Table } from "../parts/Table";
import { TopList } from "../parts/TopList";
import { WhereItGoes } from "../parts/WhereItGoes";
import { WhyItChanged } from "../parts/WhyItChanged";
import { useChoice } from "../state/location";
import { usePeriods, useTotals } from "../state/periods";
import { ALL_TIME } from "../state/range";
import { useSelection, useViewer } from "../state/viewer";
import { t, word } from "../text/language";
import { money } from "../text/money";
import { compact, count, UNKNOWN } from "../text/numbers";
import { dateAt } from "../text/time";
import { Holds } from "./budgets/Holds";
import { Keys } from "./budgets/Keys";
import { Limits } from "./budgets/Limits";
import { Statement } from "./ledger/Statement";
import { SessionView } from "./sessions/Sessions";

const TABS = { spend: "Spend", statement: "Statements" } as const;

/** All that a user sees. */
export function Mine() {
  const tab = useChoice("tab", TABS, "spend");
  return (
    <Page
      title={useViewer().account_name ?? t("Your spend")}
      obeys={tab[0] === "spend" ? "both" : "neither"}
      tabs={<Switch tabs label={t("View")} choices={TABS} state={tab} />}
    >
      {tab[0] === "spend" ? <OwnSpend /> : <Statement />}
    </Page>
  );
}

function OwnSpend() {
  const viewer = useViewer();
  const { query, change } = usePeriods();
  const drawn = usePeriods("amount_micros").query;
  const before = change.error ? undefined : change.data?.previous;
  return (
    <>
      <div className="card">
        <Loaded query={query}>
          {({ totals }) => (
            <>
              <div className="stats">
                <SpendStats totals={totals} before={before} />
                {!viewer.key && <Balance />}
                <Stat label={t("Requests")} value={count(totals.requests)} />
                {totals.total_tokens !== undefined && (
                  <Stat label={t("Tokens")} value={compact(totals.total_tokens)} />
                )}
              </div>
              <Caveats totals={totals} withCharts />
            </>
          )}
        </Loaded>
      </div>
      <Limits />
      <Holds />
      <Card title={t("Over time")}>
        <Loaded query={drawn} tall>
          {(now) => <Trend now={now} previous={before} measure="amount_micros" />}
        </Loaded>
      </Card>
      <div className="halves">
        <WhyItChanged />
        <WhereItGoes />
        <TopList title={t("Models")} by="model" />
        <TopList title={t("Protocols")} by="protocol" />
      </div>
      <SessionView />
      <RecentRequests />
      <Keys />
    </>
  );
}

function Balance() {
  const { data, error } = useGet("/v1/ledger/balances", {});
  const onPlans = useTotals(ALL_TIME, useViewer().has_plans).data?.totals.subscription_micros;
  const month = dateAt(Date.now()).slice(0, 7);
  // For someone who never prepaid, it is only all their spend, and would read as a debt.
  if (!useGet("/v1/statement", { month }).data?.has_prepaid) return null;
  const note = onPlans
    ? t("Subscriptions took {amount} of it, at API prices", { amount: money(onPlans) })
    : t("Top-ups less spend, over all time");
  return (
    <Stat
      label={t("Balance")}
      value={data && !error ? <Money micros={data.items[0]?.balance_micros ?? 0n} /> : UNKNOWN}
      note={error?.message ?? note}
    />
  );
}

function RecentRequests() {
  const { selection } = useSelection();
  const { query, paging } = usePage("/v1/stats/events", { ...selection, limit: 20 });
  return (
    <Card
      title={t("Recent requests")}
      actions={<Export path="/v1/exports/requests" params={selection} />}
    >
      <Loaded query={query} tall>
        {({ items }) => (
          <Table<Schema["RequestItem"]>
            label={t("Recent requests")}
            rows={items}
            paging={paging}
            columns={[
              timeColumn(t("Time"), (row) => row.occurred_at),
              { title: t("Model"), value: (row) => row.model },
              { title: t("Project"), value: (row) => row.project, minor: true },
              {
                title: t("Outcome"),
                value: (row) => row.outcome,
                cell: (row) => <Outcome of={row.outcome} />,
                minor: true,
              },
              {
                title: t("Amount"),
                value: (row) => row.amount_micros,
                cell: (row) => <Marked of={row} />,
                numeric: true,
              },
            ]}
          />
        )}
      </Loaded>
    </Card>
  );
}

function Marked({ of }: { of: Schema["RequestItem"] }) {
  if (of.outcome === "rejected" && !of.amount_micros)
    return <span className="unknown">{t("Refused")}</span>;
  const isPending = of.accounting === "pending";
  const isMarked = isPending ? !!of.amount_micros : of.accounting !== "settled";
  return (
    <>
      {of.outcome !== "success" && <span className="badge on-phones">{word(of.outcome)}</span>}{" "}
      {of.plan === "subscription" && <span className="badge">{word(of.plan)}</span>}{" "}
      {isMarked && (
        <span className={isPending ? "badge warn" : "badge"}>{word(of.accounting)}</span>
      )}{" "}
      {!!of.refunded_micros && <span className="badge">{t("Refunded")}</span>} <Amount of={of} />
    </>
  );
}

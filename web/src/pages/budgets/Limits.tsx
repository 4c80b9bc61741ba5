import { useQuery } from "@tanstack/react-query";
import { getAll } from "../../api/client";
import type { Schema } from "../../api/types";
import { Card } from "../../parts/Card";
import { Opener } from "../../parts/Dialog";
import { Gauge } from "../../parts/Gauge";
import { Details, Loaded } from "../../parts/Loaded";
import { Table } from "../../parts/Table";
import type { Dimension } from "../../state/dimensions";
import { conditionsIn, useNames } from "../../state/names";
import { useOrg, useViewer } from "../../state/viewer";
import { t } from "../../text/language";
import { UNKNOWN } from "../../text/numbers";
import { when } from "../../text/time";
import { BudgetForm, OwnLimit, PERIODS } from "./BudgetForm";

type Row = Schema["BudgetItem"];

export function Limits() {
  const [org_id, nameOf, { role, team }] = [useOrg(), useNames(), useViewer()];
  const query = useQuery({
    queryKey: ["budgets", org_id],
    queryFn: () => getAll("/v1/budgets", { org_id }),
    refetchInterval: 10_000,
  });
  const keys = useQuery({
    queryKey: ["keys", org_id],
    queryFn: () => getAll("/v1/keys", { org_id }),
    enabled: !!query.data?.some((row) => row.id.startsWith("cap-")),
  }).data;
  if (role === "user" && query.data?.length === 0) return null;
  const inUse = new Set(keys?.filter((key) => key.state !== "revoked").map(capOf));
  const ended = new Set(keys?.map(capOf).filter((id) => !inUse.has(id)));
  const share = (row: Row) => (ended.has(row.id) ? null : shareOf(row));
  const urgency = (row: Row) => share(row) ?? (isUsedUp(row) && !ended.has(row.id) ? 1 : -1);
  const definitions = new Map(
    query.data?.filter((row) => row.budget).map((row) => [row.id, row.budget]),
  );
  const keyOf = ({ id }: Row) => keys?.find((key) => `cap-${key.id}` === id);
  const forWhom = (row: Row) => {
    const [{ each, value, where }, key] = [row, keyOf(row)];
    const called = (of: string, id: string) =>
      role === "user" && of === "account" ? t("You") : nameOf(of as Dimension, id);
    if (key) return `${called("account", key.account_id)} · ${t("Key")}: ${key.name || key.id}`;
    const { [each ?? ""]: _, ...others } = where;
    const own = each && (value === null ? t("No spend yet") : called(each, value));
    return (
      [own, ...conditionsIn(others, nameOf)].filter(Boolean).join(" · ") ||
      (role === "user" ? t("You") : team || t("The whole org"))
    );
  };
  const actions = (row: Row) => {
    const budget = definitions.get(row.id);
    return (
      budget && (
        <>
          {budget.each && row.value !== null && row.limit_micros !== null && (
            <Opener label={t("Own limit")} title={forWhom(row)} kind="quiet">
              {(close) => (
                <OwnLimit id={row.id} budget={budget} value={row.value ?? ""} done={close} />
              )}
            </Opener>
          )}
          <Opener label={t("Edit")} title={keyOf(row) ? forWhom(row) : row.id} kind="quiet">
            {(close) => <BudgetForm id={row.id} budget={budget} done={close} />}
          </Opener>
        </>
      )
    );
  };
  const add = (
    <Opener label={t("Add a budget")} kind="primary">
      {(close) => <BudgetForm done={close} />}
    </Opener>
  );
  const isHeld = query.data?.some((row) => row.held_micros);
  const held = {
    title: t("Held"),
    value: (row: Row) => row.held_micros || null,
    numeric: true,
    minor: role !== "user",
  };
  return (
    <Card
      title={t("Budgets")}
      note={t(
        isHeld
          ? "What is held counts as used, so calls can be refused before the limit is spent."
          : "Spend comes from the books. The day it runs out goes by the recent pace.",
      )}
      actions={role !== "user" && add}
    >
      {query.data?.map(
        ({ id, problem }) =>
          problem && (
            <div key={id} className="problem">
              {t(
                "The budget {name} cannot be read, so its limit counts as zero. An admin must save it again.",
                { name: id },
              )}
              <Details of={problem} />
            </div>
          ),
      )}
      <Loaded query={query}>
        {(rows) => (
          <Table<Row>
            sortable
            label={t("Budgets")}
            rows={rows.toSorted((a, b) => urgency(b) - urgency(a))}
            empty={t("No budget is set, so nothing limits spend.")}
            columns={[
              {
                title: t("Budget"),
                value: (row) => `${forWhom(row)} · ${row.id}`,
                cell: (row) => (
                  <>
                    {forWhom(row)}
                    <small className="below">
                      {keyOf(row) ? t("Monthly cap") : `${row.id} · ${t(PERIODS[row.period])}`}
                      {row.action === "alert" && ` · ${t("Only alerts")}`}
                    </small>
                    {row.resets_at && !ended.has(row.id) && (
                      <small className="below on-phones">
                        {t("Resets")} {when(row.resets_at, "day")}
                      </small>
                    )}
                    {ended.has(row.id) && <span className="badge">{t("Key revoked")}</span>}
                    {row.action === "block" && isUsedUp(row) && !ended.has(row.id) && (
                      <span className="badge warn on-phones">{t("Refusing calls")}</span>
                    )}
                    {row.problem && <span className="badge warn">{t("Unreadable")}</span>}
                  </>
                ),
              },
              { title: t("Used"), value: share, cell: (row) => <Gauge share={share(row)} /> },
              { title: t("Spent"), value: (row) => row.spent_micros, numeric: true, minor: true },
              ...(isHeld ? [held] : []),
              { title: t("Limit"), value: (row) => row.limit_micros, numeric: true, minor: true },
              {
                title: t("Left"),
                value: (row) => (ended.has(row.id) ? null : row.left_micros),
                numeric: true,
              },
              {
                title: t("Resets"),
                value: (row) => row.resets_at,
                cell: (row) => when(ended.has(row.id) ? null : row.resets_at, "day"),
                minor: true,
              },
              {
                title: t("Runs out"),
                value: (row) => row.runs_out_at,
                cell: (row) => (ended.has(row.id) ? UNKNOWN : <RunsOut of={row} />),
                minor: true,
              },
              ...(definitions.size && role !== "viewer"
                ? [{ title: t("Actions"), cell: actions }]
                : []),
            ]}
          />
        )}
      </Loaded>
    </Card>
  );
}

/** The id of the budget that is a key's cap. Keys that people make share their first key's. */
function capOf(key: Schema["KeyItem"]) {
  return `cap-${key.shares_with || key.id}`;
}

function shareOf({ spent_micros, held_micros, limit_micros }: Row) {
  if (limit_micros === null) return null;
  return limit_micros ? Number((spent_micros ?? 0n) + held_micros) / Number(limit_micros) : 1;
}

function isUsedUp({ left_micros, value, each }: Row) {
  return left_micros <= 0n && (value !== null || !each);
}

function RunsOut({ of }: { of: Row }) {
  if (isUsedUp(of))
    return (
      <span className="badge warn">{t(of.action === "block" ? "Refusing calls" : "Used up")}</span>
    );
  return of.value === null && of.each
    ? UNKNOWN
    : when(of.runs_out_at, of.resets_at ? "day" : "date");
}

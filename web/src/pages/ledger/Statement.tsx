import type { ReactNode } from "react";
import { post } from "../../api/client";
import { useGet } from "../../api/queries";
import type { Schema } from "../../api/types";
import { Card } from "../../parts/Card";
import { Select } from "../../parts/Choice";
import { Opener } from "../../parts/Dialog";
import { DimensionSelect } from "../../parts/DimensionSelect";
import { Export } from "../../parts/Export";
import { Form } from "../../parts/Form";
import { useSeen } from "../../parts/IdField";
import { Loaded } from "../../parts/Loaded";
import { Money } from "../../parts/Money";
import { type Column, Table } from "../../parts/Table";
import { useDiagnostics } from "../../state/diagnostics";
import type { Dimension } from "../../state/dimensions";
import { dimensionName } from "../../state/dimensions";
import { go, linkTo, useChoice, useLocation } from "../../state/location";
import { useNames } from "../../state/names";
import { useTotals } from "../../state/periods";
import { useDimensionChoice } from "../../state/tags";
import { useOrg, useViewer } from "../../state/viewer";
import { t, word } from "../../text/language";
import { count } from "../../text/numbers";
import { when } from "../../text/time";
import { MonthSteps, useMonth } from "./Months";

type Line = Schema["Line"];

const BY: Dimension[] = ["account", "team", "project"];

const BASES = { occurred: "When it was used", booked: "When it was booked" } as const;

const BALANCES = { shown: "With balances", hidden: "Spend only" } as const;

const isOfUsage = (line: Line) => line.spend_micros != null;
/** Where nobody prepays, a balance is only all past spend again, with its sign changed. */
const isOfPrepaid = (line: Line) =>
  !isOfUsage(line) && (line.balance_micros > 0n || !line.kind.endsWith("_balance"));

export function Statement() {
  const [month, org_id, nameOf] = [useMonth(0), useOrg(), useNames()];
  const [by, basis] = [useDimensionChoice("by", "account"), useChoice("basis", BASES, "occurred")];
  const [kind, id] =
    /^(account|team|tag\.[a-z0-9_-]+):(.*)$/s
      .exec(useLocation().params.get("for") ?? "")
      ?.slice(1) ?? [];
  const params = { org_id, month, by: by[0], basis: basis[0], ...(kind && { [kind]: id }) };
  const query = useGet("/v1/statement", params);
  const answer = query.data;
  const { team } = useViewer();
  const party = kind ? nameOf(kind as Dimension, id) : team;
  const lines = answer?.lines ?? [];
  const balances = useChoice("balances", BALANCES, lines.some(isOfPrepaid) ? "shown" : "hidden");
  const mayClose =
    answer?.basis === "occurred" && !answer.is_final && Date.parse(answer.end) <= Date.now();
  return (
    <Card
      title={`${t("Statement for {month}", { month })} · ${party || org_id}`}
      note={`${answer ? stateOf(answer) : ""} ${t("Spend is in cents, rounded so that the lines add up.")}`}
      actions={
        <>
          <MonthSteps month={month} />
          <PartyPicker by={by[0]} />
          <DimensionSelect label={t("By")} among={BY} state={by} />
          <Select label={t("Month by")} choices={BASES} state={basis} />
          <Select label={t("Balances")} choices={BALANCES} state={balances} />
          <Export path="/v1/statement" params={params} />
          <button type="button" onClick={() => print()}>
            {t("Print")}
          </button>
          {mayClose && (
            <Opener label={t("Close the month")} kind="primary">
              {(close) => <Closing of={answer} done={close} />}
            </Opener>
          )}
        </>
      }
    >
      <Loaded query={query} tall>
        {(answer) => (
          <Lines
            lines={answer.lines.filter((line) => balances[0] === "shown" || isOfUsage(line))}
            by={answer.by as Dimension}
            party={party}
            hasBalances={balances[0] === "shown"}
          />
        )}
      </Loaded>
    </Card>
  );
}

function stateOf({ basis, is_final, closed_at }: Schema["Statement"]) {
  if (closed_at)
    return t("Closed on {date}, so this will not change.", { date: when(closed_at, "date") });
  if (basis === "occurred") return t("The month is open, so late usage can still change this.");
  const state = is_final
    ? t("The month is over, so this will not change.")
    : t("It is not final yet.");
  return `${t("By booking time.")} ${state}`;
}

function PartyPicker({ by }: { by: Dimension }) {
  const [nameOf, chosen] = [useNames(), useLocation().params.get("for") ?? ""];
  const { team } = useViewer();
  const tag = by.startsWith("tag.") ? by : "team";
  const parties = new Map<Dimension, string[]>([
    ["team", useSeen("team")],
    ["account", useSeen("account")],
    [tag, useSeen(tag)],
  ]);
  return (
    <select
      aria-label={t("For")}
      value={chosen}
      onChange={(event) => go(linkTo({ for: event.target.value || undefined }))}
    >
      <option value="">{team || t("The whole org")}</option>
      {[...parties].map(([kind, ids]) => (
        <optgroup key={kind} label={dimensionName(kind)}>
          {ids.map((id) => (
            <option key={id} value={`${kind}:${id}`}>
              {nameOf(kind, id)}
            </option>
          ))}
        </optgroup>
      ))}
    </select>
  );
}

function Closing({
  of: { month, start, end },
  done,
}: {
  of: Schema["Statement"];
  done: () => void;
}) {
  const org_id = useOrg();
  const [ofMonth, ofBooks] = [useTotals({ org_id, start, end }), useDiagnostics()];
  async function close() {
    const { changed } = await post("/v1/statement/close", { org_id, month });
    return t(changed ? "{month} is closed." : "{month} had been closed already.", { month });
  }
  const unsettled = ({ totals }: Schema["Analysis"], state: Schema["Diagnostics"]) =>
    (
      [
        ["That month's requests with no price: {n}", totals.unpriced],
        ["That month's requests with no usage: {n}", totals.unmeasured],
        ["Open reviews, of any month: {n}", state.open_reviews],
        ["Dead letters, of any month: {n}", state.dead_letters],
        ["Events that are not counted yet: {n}", state.pending_events],
      ] as const
    ).flatMap(([text, n]) => (n ? [<li key={text}>{t(text, { n: count(n) })}</li>] : []));
  const form = (left: ReactNode[]) => (
    <Form submit={t("Close {month}", { month })} action={close} done={done}>
      <p>
        <strong>
          {t("This closes {month} for the whole org {org}: every team and every person.", {
            month,
            org: org_id,
          })}
        </strong>{" "}
        {t(
          "This closes the earlier months too, and cannot be undone. What is booked for them afterwards goes on the next open statement.",
        )}
      </p>
      {!!left.length && (
        <div className="problem sentences">
          {t(
            "These are not in its total. Settle them first, under Data quality, if they should be.",
          )}
          <ul>{left}</ul>
        </div>
      )}
    </Form>
  );
  return (
    <Loaded query={ofMonth}>
      {(usage) => <Loaded query={ofBooks}>{(state) => form(unsettled(usage, state))}</Loaded>}
    </Loaded>
  );
}

interface LinesProps {
  lines: Line[];
  by: Dimension;
  /** Whose statement it is, unless it is the whole org's. */
  party: string;
  hasBalances: boolean;
}

function Lines({ lines, by, party, hasBalances }: LinesProps) {
  const nameOf = useNames();
  const firsts = new Set(lines.filter((line, place) => line.group !== lines[place - 1]?.group));
  const whole = party ? t("All of {party}", { party }) : t("The whole org");
  const groupOf = (line: Line) => (line.group === null ? whole : nameOf(by, line.group));
  const counted = (
    title: string,
    name: "requests" | "unpriced" | "approximate" | "unmeasured",
  ): Column<Line> => ({
    title,
    value: (line) => line[name],
    cell: (line) => (line[name] ? count(line[name]) : ""),
    numeric: true,
    minor: true,
  });
  const what = (line: Line) =>
    [
      word(line.kind),
      line.kind === "other_month" && line.month,
      line.plan === "subscription" && word(line.plan),
    ]
      .filter(Boolean)
      .join(" · ");
  const spend = ({ spend_cents, spend_micros, unpriced }: Line) => {
    if (!spend_micros && (unpriced ?? 0) > 0)
      return <span className="unknown">{t("Unpriced")}</span>;
    if (spend_cents == null || spend_micros == null) return "";
    return <Money micros={spend_cents ? spend_cents * 10_000n : spend_micros} />;
  };
  return (
    <Table<Line>
      label={t("Statements")}
      whole
      rows={lines}
      rowClass={(line) =>
        `${firsts.has(line) ? "opens" : "continues"} ${line.group === null ? "whole" : ""}`
      }
      columns={[
        {
          title: dimensionName(by),
          value: groupOf,
          cell: (line) => (firsts.has(line) ? groupOf(line) : ""),
        },
        { title: t("Line"), value: what },
        counted(t("Requests"), "requests"),
        counted(t("Unpriced"), "unpriced"),
        counted(t("Approximate"), "approximate"),
        counted(t("Not measured"), "unmeasured"),
        {
          title: t("Spend"),
          value: (line) => line.spend_micros,
          cell: spend,
          numeric: true,
        },
        ...(hasBalances
          ? [{ title: t("Balance"), value: (line: Line) => line.balance_micros, numeric: true }]
          : []),
      ]}
    />
  );
}

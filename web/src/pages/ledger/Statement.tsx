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
import type { Dimension } from "../../state/dimensions";
import { dimensionName } from "../../state/dimensions";
import { go, linkTo, useChoice, useLocation } from "../../state/location";
import { useNames } from "../../state/names";
import { useDimensionChoice } from "../../state/tags";
import { useOrg } from "../../state/viewer";
import { t, word } from "../../text/language";
import { count } from "../../text/numbers";
import { when } from "../../text/time";
import { MonthSteps, useMonth } from "./Months";

type Line = Schema["Line"];

const BY: Dimension[] = ["account", "team", "project"];

const BASES = { occurred: "When it was used", booked: "When it was booked" } as const;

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
  const mayClose =
    answer?.basis === "occurred" && !answer.is_final && Date.parse(answer.end) <= Date.now();
  return (
    <Card
      title={`${t("Statement for {month}", { month })} · ${kind ? nameOf(kind as Dimension, id) : org_id}`}
      note={`${answer ? stateOf(answer) : ""} ${t("Spend is in cents, rounded so that the lines add up.")}`}
      actions={
        <>
          <MonthSteps month={month} />
          <PartyPicker by={by[0]} />
          <DimensionSelect label={t("By")} among={BY} state={by} />
          <Select label={t("Month by")} choices={BASES} state={basis} />
          <Export path="/v1/statement" params={params} />
          <button type="button" onClick={() => print()}>
            {t("Print")}
          </button>
          {mayClose && (
            <Opener label={t("Close the month")} kind="primary">
              {(close) => <Closing month={month} done={close} />}
            </Opener>
          )}
        </>
      }
    >
      <Loaded query={query} tall>
        {(answer) => <Lines lines={answer.lines} by={answer.by as Dimension} isOfParty={!!kind} />}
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
      <option value="">{t("The whole org")}</option>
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

function Closing({ month, done }: { month: string; done: () => void }) {
  const org_id = useOrg();
  return (
    <Form
      submit={t("Close {month}", { month })}
      action={() => post("/v1/statement/close", { org_id, month })}
      done={done}
    >
      <p>
        {t(
          "This closes the earlier months too, and cannot be undone. What is booked for them afterwards goes on the next open statement.",
        )}
      </p>
    </Form>
  );
}

function Lines({ lines, by, isOfParty }: { lines: Line[]; by: Dimension; isOfParty: boolean }) {
  const nameOf = useNames();
  const firsts = new Set(lines.filter((line, place) => line.group !== lines[place - 1]?.group));
  const hasBalances = lines.some((line) => line.balance_micros != null);
  const groupOf = (line: Line) =>
    line.group === null ? t(isOfParty ? "Total" : "The whole org") : nameOf(by, line.group);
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

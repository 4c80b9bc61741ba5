import { useGet } from "../../api/queries";
import type { Schema } from "../../api/types";
import { Card } from "../../parts/Card";
import { Select } from "../../parts/Choice";
import { exactColumn } from "../../parts/columns";
import { Export } from "../../parts/Export";
import { Loaded } from "../../parts/Loaded";
import { Money } from "../../parts/Money";
import { type Column, Table } from "../../parts/Table";
import { GROUPS } from "../../state/dimensions";
import { go, linkTo, useChoice, useLocation } from "../../state/location";
import { useNames } from "../../state/names";
import { useOrg } from "../../state/viewer";
import { t, word } from "../../text/language";
import { count } from "../../text/numbers";
import { addDays, dateAt, isDate } from "../../text/time";

type Line = Schema["Line"];

const { team, account, project } = GROUPS;
const BY = { account, team, project };

export function Statement() {
  const [asked, thisMonth] = [useLocation().params.get("month"), dateAt(Date.now()).slice(0, 7)];
  const month = asked && isDate(`${asked}-01`) ? asked : thisMonth;
  const by = useChoice("by", BY, "account");
  const params = { org_id: useOrg(), month, by: by[0] };
  const query = useGet("/v1/statement", params);
  const step = (days: number) => go(linkTo({ month: addDays(`${month}-01`, days).slice(0, 7) }));
  const state = query.data?.is_final
    ? t("The month is over, so this will not change.")
    : t("It is not final yet.");
  return (
    <Card
      title={t("Statement for {month}", { month })}
      note={`${t("By booking time.")} ${query.data ? state : ""} ${t("Spend is in cents, rounded so that the lines add up.")}`}
      actions={
        <>
          <button
            type="button"
            className="icon"
            aria-label={t("The month before")}
            onClick={() => step(-1)}
          >
            ‹
          </button>
          <button
            type="button"
            className="icon"
            aria-label={t("The month after")}
            disabled={month >= thisMonth}
            onClick={() => step(31)}
          >
            ›
          </button>
          <Select label={t("By")} choices={BY} state={by} />
          <Export path="/v1/statement" params={params} />
        </>
      }
    >
      <Loaded query={query} tall>
        {(answer) => <Lines lines={answer.lines} by={answer.by as keyof typeof BY} />}
      </Loaded>
    </Card>
  );
}

function Lines({ lines, by }: { lines: Line[]; by: keyof typeof BY }) {
  const nameOf = useNames();
  const firsts = new Set(lines.filter((line, place) => line.group !== lines[place - 1]?.group));
  const hasBalances = lines.some((line) => line.balance_micros != null);
  const groupOf = (line: Line) =>
    line.group === null ? t("The whole org") : nameOf(by, line.group);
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
      rows={lines}
      rowClass={(line) =>
        `${firsts.has(line) ? "opens" : "continues"} ${line.group === null ? "whole" : ""}`
      }
      columns={[
        {
          title: t(BY[by]),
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
          minor: hasBalances,
        },
        ...(hasBalances ? [exactColumn<Line>(t("Balance"), (line) => line.balance_micros)] : []),
      ]}
    />
  );
}

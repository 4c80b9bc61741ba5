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
import { useKnown } from "../../parts/IdField";
import { Loaded } from "../../parts/Loaded";
import { useDiagnostics } from "../../state/diagnostics";
import type { Dimension } from "../../state/dimensions";
import { dimensionName } from "../../state/dimensions";
import { go, linkTo, useChoice, useLocation } from "../../state/location";
import { useNames } from "../../state/names";
import { useTotals } from "../../state/periods";
import { useDimensionChoice } from "../../state/tags";
import { useOrg, useViewer } from "../../state/viewer";
import { books } from "../../text/books";
import { t } from "../../text/language";
import { count } from "../../text/numbers";
import { when } from "../../text/time";
import { MonthSteps, useMonth } from "./Months";
import { StatementLines } from "./StatementLines";

const USERS_BY: Dimension[] = ["model", "project"];
const BY: Dimension[] = ["account", "team", ...USERS_BY];

const BASES = { occurred: "When it was used", booked: "When it was booked" } as const;

const BALANCES = { shown: "With balances", hidden: "Spend only" } as const;

export function Statement() {
  const [month, org_id, nameOf] = [useMonth(0), useOrg(), useNames()];
  const { team, role } = useViewer();
  const isUser = role === "user";
  const by = useDimensionChoice("by", isUser ? "model" : "account");
  const basis = useChoice("basis", BASES, "occurred");
  const [kind, id] =
    /^(account|team|tag\.[a-z0-9_-]+):(.*)$/s
      .exec(useLocation().params.get("for") ?? "")
      ?.slice(1) ?? [];
  const params = { org_id, month, by: by[0], basis: basis[0], ...(kind && { [kind]: id }) };
  const query = useGet("/v1/statement", params);
  const answer = query.data;
  // It is read away from here, so it gives the id too.
  const called = answer?.account_name;
  const account = called ? `${called} (${answer.account})` : answer?.account;
  const party = account || (kind ? nameOf(kind as Dimension, id) : team);
  const issuer = answer?.org_name || org_id;
  const balances = useChoice("balances", BALANCES, answer?.has_prepaid ? "shown" : "hidden");
  const mayClose = !isUser && answer && !answer.is_final && Date.parse(answer.end) <= Date.now();
  return (
    <Card
      title={[issuer, t("Statement for {month}", { month }), party].filter(Boolean).join(" · ")}
      note={`${answer ? stateOf(answer) : ""} ${t("Amounts are in {currency}, rounded so that the lines add up. Months go by {timezone}.", books)}`}
      actions={
        <>
          <MonthSteps month={month} />
          {!isUser && <PartyPicker by={by[0]} />}
          <DimensionSelect label={t("By")} among={isUser ? USERS_BY : BY} state={by} />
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
          <StatementLines of={answer} party={party} hasBalances={balances[0] === "shown"} />
        )}
      </Loaded>
    </Card>
  );
}

function stateOf({ basis, closed_at }: Schema["Statement"]) {
  const state = closed_at
    ? t("Closed on {date}, so this will not change.", { date: when(closed_at, "date") })
    : t("The month is open, so late usage can still change this.");
  return basis === "booked" ? `${t("By booking time.")} ${state}` : state;
}

function PartyPicker({ by }: { by: Dimension }) {
  const [nameOf, chosen] = [useNames(), useLocation().params.get("for") ?? ""];
  const { team } = useViewer();
  const tag = by.startsWith("tag.") ? by : "team";
  const parties = new Map<Dimension, string[]>([
    [tag, useKnown(tag)],
    ["team", [...useKnown("team"), ...(team ? [] : [""])]],
    ["account", [...useKnown("account"), ...(team ? [] : [""])]],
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
          {t("These could still change the statements. Settle them first, under Data quality.")}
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

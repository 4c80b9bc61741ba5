import { useGet } from "../../api/queries";
import type { Schema } from "../../api/types";
import type { Series } from "../../charts/Stacked";
import { Stacked } from "../../charts/Stacked";
import { Card } from "../../parts/Card";
import { Caveats } from "../../parts/Caveats";
import { countColumn, spendColumn, timeColumn, tokenColumn } from "../../parts/columns";
import { Empty, Loaded } from "../../parts/Loaded";
import { Money, Spend } from "../../parts/Money";
import { Stat } from "../../parts/Stat";
import { Table } from "../../parts/Table";
import { valueIn } from "../../state/dimensions";
import { linkTo } from "../../state/location";
import { ALL_TIME } from "../../state/range";
import { useSelection, useViewer } from "../../state/viewer";
import { t } from "../../text/language";
import { count, percent, ratio } from "../../text/numbers";
import { when } from "../../text/time";

type Call = Schema["SessionCall"];

const LOSSES = {
  idle: "Cache lost after a pause",
  changed: "Cache lost: the prompt's beginning changed",
} as const;

export function Session({ id }: { id: string }) {
  const [{ selection, unranged }, isUser] = [useSelection(), useViewer().role === "user"];
  const apart = { ...unranged, plans: "apart", limit: 100 };
  const agents = useGet("/v1/stats/analysis", { ...apart, ...selection, by: "tag.agent" });
  const query = useGet("/v1/stats/session", selection);
  const whole = useGet("/v1/stats/analysis", { ...apart, ...ALL_TIME, by: "session" }).data;
  const losses = query.data?.calls.filter((call) => call.cache_lost).length;
  return (
    <>
      <Card title={`${t("Session")} ${id}`}>
        <Loaded query={agents}>
          {({ totals, rows }) => (
            <>
              {!isUser && (
                <div className="stats">
                  <Stat
                    lead
                    label={t("Spend")}
                    value={<Spend of={totals} bare />}
                    link={linkTo({ match: "execution" }, "requests")}
                  />
                  <Stat
                    label={t("Requests")}
                    value={count(totals.requests)}
                    link={linkTo({}, "requests")}
                  />
                  <Stat label={t("Cache hit rate")} value={percent(agents.data?.cache_hit_rate)} />
                  <Stat label={t("Times the cache was lost")} value={count(losses)} />
                </div>
              )}
              {whole &&
                (whole.totals.requests !== totals.requests ||
                  whole.totals.amount_micros !== totals.amount_micros) && (
                  <p>
                    {t("This range has only part of the session. All of it cost:")}{" "}
                    <a href={linkTo({ range: undefined, ...ALL_TIME })}>
                      <Spend of={whole.totals} bare />
                    </a>
                  </p>
                )}
              <Caveats totals={totals} />
              {rows.some((row) => valueIn(row, "tag.agent")) && (
                <Table<Schema["AnalysisRow"]>
                  label={t("Agent")}
                  rows={rows}
                  link={(row) => linkTo({ "tag.agent": valueIn(row, "tag.agent") })}
                  columns={[
                    { title: t("Agent"), value: (row) => agentName(valueIn(row, "tag.agent")) },
                    countColumn(t("Requests"), (row) => row.requests),
                    spendColumn(),
                  ]}
                />
              )}
            </>
          )}
        </Loaded>
      </Card>
      <Card
        title={t("Call by call")}
        note={
          query.data?.is_cut
            ? t("Only the first 5,000 are shown. Choose a later range for the rest.")
            : undefined
        }
      >
        <Loaded query={query} tall>
          {({ calls }) => (calls.length ? <Calls calls={calls} /> : <Empty />)}
        </Loaded>
      </Card>
    </>
  );
}

function agentName(agent: string) {
  return agent || t("The main agent");
}

function Calls({ calls }: { calls: Call[] }) {
  const hasTokens = calls.some((call) => call.prompt_tokens);
  const link = (call?: Call) => call?.event_id && linkTo({ event: call.event_id });
  const fresh = (call: Call) => (call.prompt_tokens ?? 0) - (call.cache_read_tokens ?? 0);
  const series: Series[] = hasTokens
    ? [
        {
          name: t("Context read from the cache"),
          color: "series-1",
          figures: calls.map((call) => call.cache_read_tokens ?? null),
        },
        {
          name: t("New context"),
          color: "series-rest",
          figures: calls.map((call) => (call.cache_lost ? null : fresh(call))),
        },
        {
          name: t("Paid for again"),
          color: "failed",
          figures: calls.map((call) => (call.cache_lost ? fresh(call) : null)),
        },
      ]
    : [{ name: t("Spend"), color: "series-1", figures: calls.map((call) => call.amount_micros) }];
  const amount = (call: Call) =>
    call.is_known ? (
      <Money micros={call.amount_micros} exact />
    ) : (
      <span className="unknown">{t("Not known")}</span>
    );
  return (
    <>
      <Stacked
        label={t("Call by call")}
        categories={calls.map((call) => when(call.at, "minute"))}
        series={series}
        unit={hasTokens ? "count" : "money"}
        link={(_, point) => link(calls[point])}
        height={240}
      />
      <Table<Call>
        sortable
        csv="session"
        label={t("Call by call")}
        rows={calls}
        link={link}
        columns={[
          timeColumn(t("Time"), (call) => call.at),
          { title: t("Agent"), value: (call) => agentName(call.agent), minor: true },
          { title: t("Model"), value: (call) => call.model, minor: true },
          ...(hasTokens
            ? [
                tokenColumn(t("Context"), (call: Call) => call.prompt_tokens),
                tokenColumn(t("Output"), (call: Call) => call.output_tokens),
                {
                  title: t("Cache"),
                  value: (call: Call) =>
                    call.cache_lost
                      ? t(LOSSES[call.cache_lost])
                      : percent(ratio(call.cache_read_tokens, call.prompt_tokens)),
                },
              ]
            : []),
          {
            title: t("Amount"),
            value: (call) => (call.is_known ? call.amount_micros : null),
            cell: amount,
            numeric: true,
          },
        ]}
      />
    </>
  );
}

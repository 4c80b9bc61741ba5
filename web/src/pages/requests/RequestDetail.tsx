import { toJson } from "../../api/client";
import { bookEntry } from "../../api/entries";
import { useGet } from "../../api/queries";
import type { Schema } from "../../api/types";
import { Facts } from "../../parts/Card";
import { exactColumn, timeColumn } from "../../parts/columns";
import { Dialog, Opener } from "../../parts/Dialog";
import { Field, type Fields, Form } from "../../parts/Form";
import { Loaded } from "../../parts/Loaded";
import { Amount } from "../../parts/Money";
import { Outcome } from "../../parts/Outcome";
import { Table } from "../../parts/Table";
import { dimensionName } from "../../state/dimensions";
import { go, linkTo } from "../../state/location";
import { useFullName, useNames } from "../../state/names";
import { useOrg, useViewer } from "../../state/viewer";
import { books } from "../../text/books";
import { doubtsIn } from "../../text/doubts";
import { t, word } from "../../text/language";
import { decimalOf, exactMoney, parseMicros } from "../../text/money";
import { count, duration, quantity, UNKNOWN } from "../../text/numbers";
import { when } from "../../text/time";
import { unitName } from "../../text/unitNames";
import { Resolution } from "../quality/Reviews";
import { Arithmetic } from "./Arithmetic";
import { arePasses } from "./RequestTable";

const DESCRIBED_BY = [
  "model",
  "account",
  "project",
  "key",
  "upstream",
  "plan",
  "tier",
  "source",
  "client",
] as const;

export function RequestDetail({ eventId }: { eventId: string }) {
  const query = useGet("/ui/explanation", { org_id: useOrg(), event_id: eventId });
  return (
    <Dialog wide title={t("Request")} close={() => go(linkTo({ event: undefined }))}>
      <Loaded query={query} tall>
        {({ request_id, occurred_at, amount_micros, executions }) => {
          const attempts = executions.map(({ execution }) => execution);
          const whole = {
            amount_micros,
            approximate: attempts.some((each) => each.approximate),
            unpriced: attempts.some((each) => each.unpriced),
            quality: attempts.every((each) => each.quality === "unmeasured")
              ? ("unmeasured" as const)
              : undefined,
          };
          return (
            <>
              <p className="stat-value">
                <Amount of={whole} />
              </p>
              <p className="muted">
                {when(occurred_at, "full")} · <code>{request_id || eventId}</code>
              </p>
              {executions.map((each, place) => (
                <Attempt
                  key={each.execution.event_id}
                  of={each}
                  number={place + 1}
                  isPass={arePasses(attempts)}
                />
              ))}
            </>
          );
        }}
      </Loaded>
    </Dialog>
  );
}

interface AttemptProps {
  of: Schema["ExplainedExecution"];
  number: number;
  isPass: boolean;
}

function Attempt({ of, number, isPass }: AttemptProps) {
  const [{ execution: call }, nameOf, { has_plans }] = [of, useNames(), useViewer()];
  const isTold = (name: (typeof DESCRIBED_BY)[number]) =>
    name === "account" || (call[name] && (name !== "plan" || has_plans));
  const error = [call.http_status_code, call.error_code || word(call.error_class)];
  const tokens = (n?: number) => (call.quality === "unmeasured" ? UNKNOWN : count(n));
  return (
    <section className="attempt">
      <div className="card-head">
        <h3>
          {t(isPass ? "Pass {n}" : "Attempt {n}", { n: count(number) })}{" "}
          <Outcome of={call.outcome} />
          {call.outcome !== "success" && (
            <span className="muted">{error.filter(Boolean).join(" · ")}</span>
          )}
          {call.quality !== "measured" && <span className="badge warn">{word(call.quality)}</span>}
          {of.excluded_as && <span className="badge warn">{word(of.excluded_as)}</span>}
        </h3>
        <div className="controls">
          {(of.review || call.anomaly_type !== "valid") && of.excluded_as !== "undone" && (
            <Opener label={t(of.review === "open" ? "Resolve" : "Change who pays")}>
              {(close) => (
                <Resolution
                  of={{ ...call, settled_micros: of.settled_micros, state: of.review || undefined }}
                  done={close}
                />
              )}
            </Opener>
          )}
          {call.amount_micros > 0n && (
            <Opener label={t("Refund")}>{(close) => <Refund of={call} done={close} />}</Opener>
          )}
        </div>
      </div>
      <Facts
        facts={[
          ...DESCRIBED_BY.filter(isTold).map((name): [string, string] => [
            dimensionName(name),
            nameOf(name, call[name]),
          ]),
          ...Object.entries(call.tags).map(([name, value]): [string, string] => [
            dimensionName(`tag.${name}`),
            value,
          ]),
          ...(call.request_count > 1
            ? [[t("Calls in this sum"), count(call.request_count)] as [string, string]]
            : []),
          [t("Time to first token"), duration(call.ttft_ms)],
          [t("Latency"), duration(call.latency_ms)],
        ]}
      />
      <p className="muted wraps">
        <code>{[call.event_id, call.response_id].filter(Boolean).join(" · ")}</code>{" "}
        {call.session && (
          <a href={linkTo({ session: call.session }, "sessions")}>{t("Open its session")}</a>
        )}
      </p>
      {call.quality !== "unmeasured" && (
        <Facts
          facts={[
            [word("input"), tokens(call.input_tokens)],
            [word("cache_read"), tokens(call.cache_read_tokens)],
            [word("cache_write"), tokens(call.cache_write_tokens)],
            [word("output"), tokens(call.output_tokens)],
            [t("Of which reasoning"), tokens(call.reasoning_tokens)],
            ...Object.entries(call.units).map(([unit, n]): [string, string] => [
              unitName(unit),
              quantity(n),
            ]),
          ]}
        />
      )}
      {call.approximate && (
        <p>
          <span className="badge warn">{t("Approximate")}</span> {doubtsIn(call.approximate_reason)}
        </p>
      )}
      <Arithmetic of={of} />
      {!!of.entries.length && (
        <>
          <h4>{t("Ledger entries")}</h4>
          <Table<Schema["EntryItem"]>
            label={t("Ledger entries")}
            rows={of.entries}
            columns={[
              timeColumn(t("Booked"), (entry) => entry.booked_at),
              { title: t("Kind"), value: (entry) => word(entry.kind) },
              {
                title: t("Person"),
                value: (entry) => nameOf("account", entry.account_id),
                minor: true,
              },
              { title: t("Reason"), value: (entry) => entry.reason, minor: true },
              exactColumn(t("Spend"), (entry) => entry.spend_delta_micros),
            ]}
          />
        </>
      )}
      <details>
        <summary>{t("The event as received")}</summary>
        {of.raw_event ? <pre>{toJson(of.raw_event, 2)}</pre> : <p>{t("It is no longer kept.")}</p>}
      </details>
    </section>
  );
}

function Refund({ of, done }: { of: Schema["ExecutionItem"]; done: () => void }) {
  const [org_id, fullName] = [useOrg(), useFullName()];
  const refund = (field: Fields) =>
    bookEntry(
      {
        org_id,
        kind: "refund",
        event_id: of.event_id,
        amount_micros: parseMicros(field("amount")),
        reason: field("reason"),
      },
      fullName(of.account),
    );
  return (
    <Form submit={t("Book the refund")} action={refund} done={done}>
      <Field
        label={t("Amount in {currency}", { currency: books.currency })}
        name="amount"
        inputMode="decimal"
        required
        defaultValue={decimalOf(of.amount_micros)}
        hint={t("At most {amount}. An entry cannot be taken back.", {
          amount: exactMoney(of.amount_micros),
        })}
      />
      <Field label={t("Reason")} name="reason" />
    </Form>
  );
}

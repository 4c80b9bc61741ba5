import type { Paging } from "../../api/queries";
import type { Schema } from "../../api/types";
import { durationColumn, timeColumn, tokenColumn } from "../../parts/columns";
import { Amount } from "../../parts/Money";
import { Outcome } from "../../parts/Outcome";
import { Table } from "../../parts/Table";
import { linkTo, useLocation } from "../../state/location";
import { useNames } from "../../state/names";
import { t, word } from "../../text/language";
import { count } from "../../text/numbers";

type Request = Schema["RequestItem"];

export function RequestTable(table: { rows: Request[]; paging?: Paging; empty?: string }) {
  const [nameOf, isBySpeed] = [useNames(), useLocation().params.get("order") === "latency"];
  return (
    <Table<Request>
      {...table}
      label={t("Requests")}
      link={(row) => linkTo({ event: row.executions?.[0]?.event_id })}
      columns={[
        timeColumn(t("Time"), (row) => row.occurred_at),
        { title: t("Model"), value: (row) => row.model },
        { title: t("Person"), value: (row) => nameOf("account", row.account), minor: true },
        { title: t("Project"), value: (row) => row.project, minor: true },
        {
          title: t("Outcome"),
          value: (row) => row.outcome,
          cell: (row) => <HowItWent of={row} />,
          minor: true,
        },
        tokenColumn(
          t("Tokens"),
          (row) => (row.quality === "unmeasured" ? null : row.total_tokens),
          true,
        ),
        durationColumn(
          t("Latency"),
          (row) =>
            Math.max(0, ...(row.executions ?? []).map((each) => each.latency_ms ?? 0)) || null,
          !isBySpeed,
        ),
        {
          title: t("Amount"),
          value: (row) => row.amount_micros,
          cell: (row) => <Marked of={row} />,
          numeric: true,
        },
      ]}
    />
  );
}

/** Nothing is tried again after a success, so several successes are the passes of one reply. */
export function arePasses(executions: Schema["ExecutionItem"][]) {
  return executions.length > 1 && executions.every((each) => each.outcome === "success");
}

function HowItWent({ of }: { of: Request }) {
  const attempts = of.executions?.length ?? 1;
  return (
    <>
      <Outcome of={of.outcome} />{" "}
      {attempts > 1 && (
        <span className="badge">
          {t(arePasses(of.executions ?? []) ? "{n} passes" : "{n} attempts", {
            n: count(attempts),
          })}
        </span>
      )}
    </>
  );
}

function Marked({ of }: { of: Request }) {
  const marks = [
    of.plan === "subscription" && word(of.plan),
    of.accounting === "late_settled" && word(of.accounting),
    of.accounting === "pending" && !!of.amount_micros && word(of.accounting),
  ].filter((mark) => mark !== false);
  return (
    <>
      {of.outcome !== "success" && (
        <span className="on-phones">
          {" "}
          <Outcome of={of.outcome} />{" "}
        </span>
      )}
      {!!of.refunded_micros && <span className="badge">{t("Refunded")}</span>}
      {marks.map((mark) => (
        <span key={mark} className="badge">
          {mark}
        </span>
      ))}{" "}
      <Amount of={of} />
    </>
  );
}

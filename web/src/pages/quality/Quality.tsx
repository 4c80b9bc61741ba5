import type { Schema } from "../../api/types";
import { Card, Facts } from "../../parts/Card";
import { countColumn, timeColumn } from "../../parts/columns";
import { Loaded } from "../../parts/Loaded";
import { Page } from "../../parts/Page";
import { Stat } from "../../parts/Stat";
import { Table } from "../../parts/Table";
import { useDiagnostics } from "../../state/diagnostics";
import { freshLinkTo } from "../../state/location";
import { ALL_TIME } from "../../state/range";
import { t, word } from "../../text/language";
import { count, percent, ratio } from "../../text/numbers";
import { when } from "../../text/time";
import { Approximate } from "./Approximate";
import { Conflicts } from "./Conflicts";
import { DeadLetters } from "./DeadLetters";
import { Reviews } from "./Reviews";
import { Sources } from "./Sources";
import { Unpriced } from "./Unpriced";
import { Unread } from "./Unread";

export function Quality() {
  const query = useDiagnostics();
  const aheadAt = query.data?.booked_ahead_at;
  return (
    <Page title={t("Data quality")} obeys="neither">
      {aheadAt && (
        <p className="card problem" role="alert">
          {t(
            "Something was booked at {time}, ahead of the clock, so no statement is final. Check the clock, then run: meterbook ledger set-back",
            { time: when(aheadAt) },
          )}
        </p>
      )}
      <div className="card">
        <Loaded query={query}>{(state) => <Headline state={state} />}</Loaded>
      </div>
      <Unpriced />
      <Approximate />
      <Unread />
      <Reviews />
      <Sources />
      <div className="halves">
        <DeadLetters />
        <Conflicts />
      </div>
      <Card title={t("Pipeline")} note={t("Answers are current even while a rollup lags.")}>
        <Loaded query={query}>{(state) => <Pipeline state={state} />}</Loaded>
      </Card>
    </Page>
  );
}

function Headline({ state }: { state: Schema["Diagnostics"] }) {
  const { quality } = state;
  const requests = (only: string) => freshLinkTo("requests", { only, ...ALL_TIME });
  const share = (part?: number) =>
    t("{share} of all requests", { share: percent(ratio(part, quality?.requests)) });
  return (
    <div className="stats">
      <Stat
        label={t("Waiting to be counted")}
        value={count(state.pending_events)}
        note={
          state.retrying_events
            ? t("{n} being tried again", { n: count(state.retrying_events) })
            : t("Events stored, but in no total yet")
        }
      />
      <Stat
        label={t("Unpriced")}
        value={count(quality?.unpriced)}
        note={share(quality?.unpriced)}
        link={requests("unpriced")}
      />
      <Stat
        label={t("Approximate")}
        value={count(quality?.approximate)}
        note={share(quality?.approximate)}
        link={requests("approximate")}
      />
      <Stat
        label={t("Not measured")}
        value={count(quality?.unmeasured)}
        note={share(quality?.unmeasured)}
        link={requests("unmeasured")}
      />
      <Stat
        label={word("partial")}
        value={count(quality?.partial)}
        note={share(quality?.partial)}
      />
      <Stat
        label={word("inconsistent")}
        value={count(quality?.inconsistent)}
        note={share(quality?.inconsistent)}
      />
    </div>
  );
}

function Pipeline({ state }: { state: Schema["Diagnostics"] }) {
  const condition = (row: Schema["Checkpoint"]) =>
    row.last_error ??
    (row.rebuilding ? t("Rebuilding") : row.lag ? t("Catching up") : t("Caught up"));
  return (
    <>
      <Facts
        facts={[
          [t("Projector last seen"), when(state.projector.last_scanned_at)],
          [word("held"), count(state.held)],
          [word("dismissed"), count(state.dismissed)],
          [word("duplicate"), count(state.duplicates)],
          [word("undone"), count(state.undone)],
          [t("Free calls"), count(state.non_generation)],
          [t("Missing files"), count(state.segments.missing_files)],
        ]}
      />
      <Table<Schema["Checkpoint"]>
        label={t("Pipeline")}
        rows={state.checkpoints}
        columns={[
          { title: t("Rollup"), value: (row) => row.name },
          { title: t("State"), value: condition },
          timeColumn(t("Last advanced"), (row) => row.last_success_at, true),
          countColumn(t("Events behind"), (row) => row.lag),
        ]}
      />
    </>
  );
}

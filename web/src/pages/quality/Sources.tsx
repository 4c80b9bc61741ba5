import type { Schema } from "../../api/types";
import { Card } from "../../parts/Card";
import { timeColumn } from "../../parts/columns";
import { Loaded } from "../../parts/Loaded";
import { Table } from "../../parts/Table";
import { useDiagnostics } from "../../state/diagnostics";
import { t } from "../../text/language";
import { count } from "../../text/numbers";
import { when } from "../../text/time";

type Source = Schema["Source"];

export function needsCare({ missing, link }: Source) {
  return !!(missing.length || link?.transport === "none" || link?.warning);
}

export function Sources() {
  return (
    <Card title={t("Sources")} note={t("Who sends calls, and whether all of them have come.")}>
      <Loaded query={useDiagnostics()}>
        {({ sources }) => (
          <Table<Source>
            label={t("Sources")}
            rows={sources}
            empty={t("No sender has named itself yet.")}
            columns={[
              { title: t("Source"), value: (source) => source.source_id },
              { title: t("State"), value: stateOf, cell: (source) => <State of={source} /> },
              timeColumn(t("Last call"), (source) => source.last_seen_at, true),
            ]}
          />
        )}
      </Loaded>
    </Card>
  );
}

function stateOf(source: Source) {
  const { link, known_loss_count: lost } = source;
  if (link?.transport === "none") return t("Not connected");
  if (link) return t("Connected by {transport}", { transport: link.transport.toUpperCase() });
  if (source.missing.length) {
    return t("{n} missing", { n: count(source.gap_count + source.tail_pending) });
  }
  if (lost) return t("{n} lost", { n: count(lost) });
  if (!source.max_seen_seq) return t("Not numbered, so a loss would not show");
  return t("All {n} have come", { n: count(source.max_seen_seq) });
}

/** A network failure comes as the log has it: "ConnectionRefusedError: [Errno 111] Connection…". */
function inWords(problem: string) {
  const cause = problem.match(/^\w*(?:error|disconnected): (?:\[.*?\] )?(.+)/i)?.[1];
  return cause ? t("It cannot be reached ({cause}). Is it running?", { cause }) : problem;
}

function State({ of }: { of: Source }) {
  const ranges = of.missing.map(([first, last]) => (first === last ? first : `${first}–${last}`));
  const { problem, warning, unreadable_records, possible_gaps = [] } = of.link ?? {};
  const details = [
    ranges.length && t("Numbers {ranges}", { ranges: ranges.join(", ") }),
    problem && inWords(problem),
    warning,
    unreadable_records && t("{n} records could not be read", { n: count(unreadable_records) }),
    ...possible_gaps
      .slice(-3)
      .map(({ start, end }) =>
        t("Possible gap: {span}", { span: `${when(start)} – ${when(end)}` }),
      ),
  ];
  return (
    <div className="wrapping">
      <span className={needsCare(of) ? "unknown" : undefined}>{stateOf(of)}</span>
      {details.filter(Boolean).map((detail) => (
        <small key={detail} className="muted">
          {detail}
        </small>
      ))}
    </div>
  );
}

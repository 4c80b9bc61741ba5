import { useIsFetching } from "@tanstack/react-query";
import { type ReactNode, useEffect } from "react";
import { queries, SESSION } from "../api/queries";
import { useDiagnostics } from "../state/diagnostics";
import type { Span } from "../state/range";
import { useViewer } from "../state/viewer";
import { books } from "../text/books";
import { t } from "../text/language";
import { count } from "../text/numbers";
import { when } from "../text/time";
import { FilterButton, FilterChips } from "./Filters";
import { RangePicker } from "./RangePicker";

interface Props {
  title: string;
  children: ReactNode;
  tabs?: ReactNode;
  /** What the page obeys. It shows no control that it would ignore. */
  obeys?: "both" | "filters" | "neither";
  /** The range of a page that obeys only filters. */
  span?: Span;
}

export function Page({ title, children, tabs, obeys = "both", span }: Props) {
  const { team } = useViewer();
  useEffect(() => {
    document.title = `${title} · Meterbook`;
  }, [title]);
  return (
    <>
      <div className="page-head">
        <div>
          <h1>{team ? `${title} · ${team}` : title}</h1>
          <Freshness />
        </div>
        <div className="controls">
          {obeys !== "neither" && <FilterButton span={span} />}
          {obeys === "both" && <RangePicker />}
        </div>
      </div>
      {tabs}
      {obeys !== "neither" && <FilterChips />}
      {children}
    </>
  );
}

function Freshness() {
  useIsFetching();
  const waiting = useDiagnostics().data?.pending_events;
  const shown = queries
    .getQueryCache()
    .findAll({ type: "active" })
    .filter(({ queryKey }) => queryKey[0] !== SESSION[0]);
  const updatedMs = Math.max(0, ...shown.map((query) => query.state.dataUpdatedAt));
  return (
    <p className="muted freshness">
      <span>{t("Times in {zone}", { zone: books.timezone })}</span>
      <button type="button" title={t("Refresh")} onClick={() => queries.invalidateQueries()}>
        {t("Updated {time}", { time: when(updatedMs || null, "second") })}
      </button>
      {!!waiting && <span>{t("{n} not counted yet", { n: count(waiting) })}</span>}
    </p>
  );
}

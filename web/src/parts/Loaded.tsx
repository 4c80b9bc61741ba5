import type { UseQueryResult } from "@tanstack/react-query";
import type { ReactNode } from "react";
import { ApiError } from "../api/client";
import { t } from "../text/language";

interface Props<Data> {
  query: UseQueryResult<Data>;
  children: (data: Data) => ReactNode;
  tall?: boolean;
}

/** An answer that could not be renewed is not shown: it would pass for the present one. */
export function Loaded<Data>({ query, children, tall }: Props<Data>) {
  if (query.error) return <Failure error={query.error} retry={() => query.refetch()} />;
  if (query.data === undefined) {
    return (
      <div className={tall ? "skeleton tall" : "skeleton"} role="status" aria-busy>
        <span className="unseen">{t("Loading…")}</span>
      </div>
    );
  }
  return <div>{children(query.data)}</div>;
}

export function Failure({ error, retry }: { error: Error; retry: () => void }) {
  return (
    <div className="empty" role="alert">
      <strong>{t("This could not be loaded.")}</strong>
      <span>{error.message}</span>
      <Details of={error} />
      <button type="button" onClick={retry}>
        {t("Try again")}
      </button>
    </div>
  );
}

export function Details({ of, open }: { of: Error | string; open?: boolean }) {
  const said = typeof of === "string" ? of : of instanceof ApiError && of.details;
  if (!said) return null;
  return (
    <details open={open}>
      <summary>{t("What the server said")}</summary>
      <code lang="en">{said}</code>
    </details>
  );
}

export function Empty({ children }: { children?: ReactNode }) {
  return <p className="empty">{children ?? t("Nothing in this range, with these filters.")}</p>;
}

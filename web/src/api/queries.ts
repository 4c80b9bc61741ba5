import { QueryCache, QueryClient, useQuery } from "@tanstack/react-query";
import { useState } from "react";
import { ApiError, get } from "./client";
import type { GetPath, ListPath, Params } from "./types";

export const SESSION = ["session"];
/** It has ended if that was not by signing out. */
export const session = { hasEnded: false };

export const queries: QueryClient = new QueryClient({
  queryCache: new QueryCache({
    onError: (error) => {
      if (!(error instanceof ApiError && error.status === 401)) return;
      session.hasEnded = true;
      forgetSession();
    },
  }),
  // A hidden tab polls nothing. The server may be on this machine, so "offline" says nothing.
  defaultOptions: {
    queries: {
      retry: false,
      networkMode: "always",
      refetchInterval: () => !isPaused() && 60_000,
      refetchOnWindowFocus: () => !isPaused(),
      staleTime: 2_000,
    },
  },
});

/** While Live is paused, no part of the page moves on. */
function isPaused() {
  return /[?&]every=paused\b/.test(location.hash);
}

export function forgetSession() {
  queries.setQueryData(SESSION, null);
  queries.removeQueries({ predicate: (query) => query.queryKey[0] !== SESSION[0] });
}

interface Options {
  enabled?: boolean;
  refetchInterval?: number | false;
  /** An answer that takes longer has failed, so that old figures do not pass for new ones. */
  waitMs?: number;
}

export function useGet<Path extends GetPath>(
  path: Path,
  params: Params,
  { waitMs = 60_000, ...options }: Options = {},
) {
  return useQuery({
    queryKey: [path, params],
    queryFn: ({ signal }) =>
      get(path, params, AbortSignal.any([signal, AbortSignal.timeout(waitMs)])),
    ...options,
  });
}

export interface Paging {
  number: number;
  previous?: () => void;
  next?: () => void;
}

/** One page of a list. Other parameters lead back to the first. */
export function usePage<Path extends ListPath>(path: Path, params: Params, options?: Options) {
  const asked = JSON.stringify(params);
  const [trail, setTrail] = useState({ asked, cursors: [] as string[] });
  const cursors = trail.asked === asked ? trail.cursors : [];
  const query = useGet(path, { limit: 50, ...params, cursor: cursors.at(-1) }, options);
  const after = query.data?.next_cursor;
  const paging: Paging = {
    number: cursors.length + 1,
    previous: cursors.length ? () => setTrail({ asked, cursors: cursors.slice(0, -1) }) : undefined,
    next: after ? () => setTrail({ asked, cursors: [...cursors, after] }) : undefined,
  };
  return { query, paging };
}

import { t } from "../text/language";
import { problemOf } from "../text/problems";
import type { Answer, Body, GetPath, ListPath, Params, Posted, PostPath } from "./types";

export class ApiError extends Error {
  constructor(
    message: string,
    readonly status: number,
    readonly details = "",
    /** It was refused as a likely slip in a name, and is taken if it is sent with `new`. */
    readonly mayBeNew = false,
  ) {
    super(message);
  }
}

/** A change that may or may not have been made. Its message says what to do next. */
export class Unanswered extends Error {}

export async function send(method: string, path: string, body?: unknown, signal?: AbortSignal) {
  const response = await fetch(`.${path}`, {
    method,
    signal,
    headers: { "X-Meterbook-Page": "1", "Content-Type": "application/json" },
    body: body === undefined || body instanceof Blob ? body : toJson(body),
  }).catch(({ name }: Error) => {
    throw new ApiError(
      t(name === "TimeoutError" ? "The server is not answering." : "The server cannot be reached."),
      0,
    );
  });
  if (!response.ok) {
    const failure = await response.json().catch(() => ({}));
    const { text, details, mayBeNew } = problemOf(response.status, failure.message ?? "");
    throw new ApiError(text, response.status, details, mayBeNew);
  }
  return response;
}

export async function get<Path extends GetPath>(path: Path, params: Params, signal?: AbortSignal) {
  const response = await send("GET", withParams(path, params), undefined, signal);
  return fromJson(await response.text()) as Answer<Path>;
}

export async function getAll<Path extends ListPath>(path: Path, params: Params) {
  const items: unknown[] = [];
  let cursor: string | undefined;
  do {
    const page: Answer<ListPath> = await get(path, { ...params, limit: 1000, cursor });
    items.push(...page.items);
    cursor = page.next_cursor ?? undefined;
  } while (cursor);
  return items as Answer<Path>["items"];
}

export async function post<Path extends PostPath>(path: Path, body: Body<Path>) {
  return fromJson(await (await send("POST", path, body)).text()) as Posted<Path>;
}

/** It is replaced whole, so it must still be as the form found it: `opened`, or not there. */
export async function putUnlessChanged(
  path: "/v1/markups" | "/v1/fixed-costs",
  id: string,
  opened: object | undefined,
  body: { org_id: string } & Record<string, unknown>,
) {
  const now = (await getAll(path, { org_id: body.org_id })).find((each) => each.id === id);
  if (now && !opened) throw new Error(t("This name is in use."));
  const setIn = (of?: object) => toJson(Object.keys(body).map((name) => Object(of)[name]));
  if (setIn(now) !== setIn(opened))
    throw new Error(t("Someone has changed or removed this since it was shown. Open it again."));
  await send("PUT", at(`${path}/{id}`, id), body);
}

/** A path with an id in it, such as `/v1/keys/{id}`. */
export function at(path: string, id: string) {
  return path.replace(/\{.*\}/, () => encodeURIComponent(id));
}

export function withParams(path: string, params: Params) {
  const query = new URLSearchParams();
  for (const [name, given] of Object.entries(params)) {
    for (const value of [given ?? []].flat()) query.append(name, String(value));
  }
  return query.size ? `${path}?${query}` : path;
}

/** Money is read from its digits, so it never passes through a float. */
function fromJson(text: string): unknown {
  return JSON.parse(text, (key, value, context?: { source: string }) => {
    if (typeof value !== "number" || !/_(micros|cents)$/.test(key)) return value;
    const digits = context?.source ?? String(value);
    return /^-?\d+$/.test(digits) ? BigInt(digits) : value;
  });
}

/** The API takes no amount above 10^15 micros, and below that a number is exact. */
export function toJson(value: unknown, indent?: number) {
  return JSON.stringify(value, (_, v) => (typeof v === "bigint" ? Number(v) : v), indent);
}

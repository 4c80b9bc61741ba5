/** All that decides what a page shows is in the address: #/page?range=7d&model=a. */
import { useSyncExternalStore } from "react";
import { withParams } from "../api/client";
import type { Params } from "../api/types";
import { isDimension } from "./dimensions";

const KEPT_BETWEEN_PAGES = ["org", "range", "start", "end"];

export function useLocation() {
  return parse(useSyncExternalStore(subscribe, () => location.hash));
}

/** The present address with some parameters changed; those set to undefined are removed. */
export function linkTo(changes: Params, page?: string) {
  const now = parse(location.hash);
  const names = [...now.params.keys()].filter(
    (name) => !page || KEPT_BETWEEN_PAGES.includes(name) || isDimension(name),
  );
  const kept = Object.fromEntries(names.map((name) => [name, now.params.getAll(name)]));
  // A period to compare with was chosen for one range, and suits no other.
  const isNewRange = ["range", "start", "end"].some((name) => name in changes);
  return withParams(`#/${page ?? now.page}`, {
    ...kept,
    ...(isNewRange && { against: undefined }),
    ...changes,
  });
}

/** As `linkTo`, but there is no link to a value that a present filter leaves out. */
export function narrowedTo(changes: Record<string, string>, page?: string) {
  const { params } = parse(location.hash);
  const isLeftOut = ([name, value]: [string, string]) =>
    isDimension(name) && params.has(name) && !params.getAll(name).includes(value);
  return Object.entries(changes).some(isLeftOut) ? undefined : linkTo(changes, page);
}

/** Another page, without the present range and filters. */
export function freshLinkTo(page: string, params: Params = {}) {
  return withParams(`#/${page}`, { org: parse(location.hash).params.getAll("org"), ...params });
}

export function go(link: string) {
  location.hash = link;
}

/** A parameter that is one of some choices, and the way to change it. */
export function useChoice<Choice extends string>(
  name: string,
  choices: Record<Choice, unknown>,
  usual: NoInfer<Choice>,
) {
  const given = useLocation().params.get(name);
  const value = given !== null && Object.hasOwn(choices, given) ? (given as Choice) : usual;
  const set = (next: Choice) =>
    go(
      linkTo({
        [name]: next === usual ? undefined : next,
        ...(name === "tab" && { sort: undefined }),
      }),
    );
  return [value, set] as const;
}

function parse(hash: string) {
  const [path = "", ...query] = hash.replace(/^#\/?/, "").split("?");
  return { page: path, params: new URLSearchParams(query.join("?")) };
}

function subscribe(listener: () => void) {
  addEventListener("hashchange", listener);
  return () => removeEventListener("hashchange", listener);
}

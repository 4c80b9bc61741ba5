/** What the last change did. It is shown for a few seconds, above any dialog. */
import { useSyncExternalStore } from "react";

const SHOWN_MS = 8_000;
const listeners = new Set<() => void>();
let [notice, timer] = ["", 0];

export function notify(text: string) {
  notice = text;
  clearTimeout(timer);
  if (text) timer = setTimeout(() => notify(""), SHOWN_MS);
  for (const listener of listeners) listener();
}

export function useNotice() {
  return useSyncExternalStore(subscribe, () => notice);
}

function subscribe(listener: () => void) {
  listeners.add(listener);
  return () => listeners.delete(listener);
}

/** What the last change did. It is shown above any dialog; a problem stays until it is closed. */
import { useSyncExternalStore } from "react";

const [SHOWN_MS, MS_PER_CHARACTER] = [6_000, 100];
const listeners = new Set<() => void>();
let [notice, timer] = [{ text: "", isProblem: false }, 0];

export function notify(text: string, isProblem = false) {
  notice = { text, isProblem };
  clearTimeout(timer);
  if (text && !isProblem)
    timer = setTimeout(() => notify(""), SHOWN_MS + MS_PER_CHARACTER * text.length);
  for (const listener of listeners) listener();
}

export function useNotice() {
  return useSyncExternalStore(subscribe, () => notice);
}

function subscribe(listener: () => void) {
  listeners.add(listener);
  return () => listeners.delete(listener);
}

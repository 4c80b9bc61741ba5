import { useSyncExternalStore } from "react";

export interface Preferences {
  language: "en" | "zh-CN";
  theme: "light" | "dark";
}

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
const listeners = new Set<() => void>();
let chosen: Partial<Preferences> = {};
try {
  chosen = JSON.parse(localStorage.getItem("meterbook") ?? "{}") ?? {};
} catch {
  // A browser that keeps nothing still has its own language and theme.
}

export let preferences = apply();
prefersDark.addEventListener("change", () => choose({}));

export function choose(change: Partial<Preferences>) {
  chosen = { ...chosen, ...change };
  preferences = apply();
  for (const listener of listeners) listener();
  localStorage.setItem("meterbook", JSON.stringify(chosen));
}

export function usePreferences() {
  return useSyncExternalStore(subscribe, () => preferences);
}

function subscribe(listener: () => void) {
  listeners.add(listener);
  return () => listeners.delete(listener);
}

function apply(): Preferences {
  const language = chosen.language ?? (navigator.language.startsWith("zh") ? "zh-CN" : "en");
  const theme = chosen.theme ?? (prefersDark.matches ? "dark" : "light");
  document.documentElement.lang = language;
  document.documentElement.dataset.theme = theme;
  return { language, theme };
}

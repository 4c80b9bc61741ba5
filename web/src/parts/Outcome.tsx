import { word } from "../text/language";

const MARKS: Record<string, string> = { success: "✓", failed: "✕", canceled: "–", rejected: "!" };

export function Outcome({ of }: { of: string }) {
  return (
    <span className={`outcome ${of}`}>
      <b aria-hidden>{MARKS[of]}</b>
      {word(of)}
    </span>
  );
}

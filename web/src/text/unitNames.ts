import { type Text, t } from "./language";

const NAMES = new Map<string, Text>(
  Object.entries({
    input_tokens: "Input",
    output_tokens: "Output",
    cache_read_tokens: "Cache reads",
    cache_write_tokens: "Cache writes",
    cache_write_1h_tokens: "One-hour cache writes",
    cache_write_12h_tokens: "Twelve-hour cache writes",
    output_reasoning_tokens: "Reasoning",
    input_tool_tokens: "Tools' results",
    web_searches: "Web searches",
    storage_searches: "File searches",
    code_executions: "Code runs",
    requests: "Request",
    images: "Images",
    audio_seconds: "Seconds of audio",
    input_audio_seconds: "Seconds of audio",
    input_characters: "Characters",
    input_document_pages: "Pages of documents",
  } as const),
);
const MODALITIES = { text: "Text", audio: "Audio", image: "Images", video: "Video" } as const;

/** A unit that has no name here is new to the catalogue, or the operator's own. */
export function unitName(unit: string): string {
  const text = NAMES.get(unit);
  if (text) return t(text);
  for (const [modality, name] of Object.entries(MODALITIES)) {
    const whole = NAMES.get(unit.replace(`_${modality}_`, "_"));
    if (whole) return `${t(whole)} · ${t(name)}`;
  }
  return unit.replaceAll("_", " ");
}

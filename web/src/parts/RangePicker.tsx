import { useState } from "react";
import { go, linkTo } from "../state/location";
import { ALL_TIME, PRESETS, type Span } from "../state/range";
import { useSelection } from "../state/viewer";
import { t } from "../text/language";
import { addDays, dateAt, isDate, when } from "../text/time";
import { Dialog } from "./Dialog";
import { Field, type Fields, Form } from "./Form";

export function RangePicker() {
  const { preset, span } = useSelection().range;
  const [isAsking, setAsking] = useState(false);
  const choose = (range: string) =>
    range === "ask" ? setAsking(true) : go(linkTo({ range, start: undefined, end: undefined }));
  return (
    <>
      <select
        aria-label={t("Range")}
        value={preset ?? "given"}
        onChange={(event) => choose(event.target.value)}
      >
        {Object.entries(PRESETS).map(([id, text]) => (
          <option key={id} value={id}>
            {t(text)}
          </option>
        ))}
        {!preset && <option value="given">{spanText(span)}</option>}
        <option value="ask">{t("Choose dates…")}</option>
      </select>
      {isAsking && (
        <Dialog title={t("Range")} close={() => setAsking(false)}>
          <DatesForm
            span={span}
            apply={(dates) => go(linkTo({ range: undefined, ...dates }))}
            done={() => setAsking(false)}
          />
        </Dialog>
      )}
    </>
  );
}

function DateField({ date, ...field }: { label: string; name: string; date: string }) {
  return (
    <Field
      {...field}
      type="date"
      required
      min={ALL_TIME.start}
      max={ALL_TIME.end}
      defaultValue={date}
    />
  );
}

interface DatesProps {
  span: Span;
  apply: (dates: Required<Span>) => void;
  done: () => void;
}

export function DatesForm({ span, apply, done }: DatesProps) {
  const end = span.end ?? "";
  const dayOf = (instantMs: number) => dateAt(Number.isNaN(instantMs) ? Date.now() : instantMs);
  function action(field: Fields) {
    if (field("last") < field("first")) throw new Error(t("The last day is before the first."));
    apply({ start: field("first"), end: addDays(field("last"), 1) });
  }
  return (
    <Form submit={t("Apply")} action={action} done={done} readOnly>
      <div className="pair">
        <DateField
          label={t("First day")}
          name="first"
          date={isDate(span.start) ? span.start : dayOf(Date.parse(span.start))}
        />
        <DateField
          label={t("Last day")}
          name="last"
          date={isDate(end) ? addDays(end, -1) : dayOf(Date.parse(end) - 1)}
        />
      </div>
    </Form>
  );
}

export function spanText({ start, end }: Span) {
  if (start === ALL_TIME.start && end === ALL_TIME.end) return t("All time");
  // The server writes a local midnight with its offset.
  const [from, to] = [start, end].map((time) =>
    time?.replace(/T00:00:00[+Z-].*/, (rest) =>
      dateAt(Date.parse(time) - 1) < time.slice(0, 10) ? "" : rest,
    ),
  );
  const first = when(from, isDate(from ?? "") ? "date" : "hour");
  if (!to) return t("Since {time}", { time: first });
  const last = isDate(to) ? when(addDays(to, -1), "date") : when(to, "hour");
  return first === last ? first : `${first} – ${last}`;
}

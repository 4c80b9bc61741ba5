import { type Text, t } from "../text/language";

interface Props<Value extends string> {
  label: string;
  choices: Partial<Record<Value, Text>>;
  state: readonly [Value, (value: Value) => void];
}

function pairs<Value extends string>(choices: Props<Value>["choices"]) {
  return Object.entries(choices) as [Value, Text][];
}

export function Select<Value extends string>({
  label,
  choices,
  state: [value, set],
}: Props<Value>) {
  return (
    <label className="inline">
      <span className="muted">{label}</span>
      <select
        aria-label={label}
        value={value}
        onChange={(event) => set(event.target.value as Value)}
      >
        {pairs(choices).map(([id, text]) => (
          <option key={id} value={id}>
            {t(text)}
          </option>
        ))}
      </select>
    </label>
  );
}

export function Switch<Value extends string>(props: Props<Value> & { tabs?: boolean }) {
  const [value, set] = props.state;
  return (
    <fieldset className={props.tabs ? "tabs" : "switch"} aria-label={props.label}>
      {pairs(props.choices).map(([id, text]) => (
        <button key={id} type="button" aria-pressed={id === value} onClick={() => set(id)}>
          {t(text)}
        </button>
      ))}
    </fieldset>
  );
}

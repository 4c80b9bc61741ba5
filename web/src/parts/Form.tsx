import { type ComponentProps, type ReactNode, useId, useState } from "react";
import { queries } from "../api/queries";
import { t } from "../text/language";

/** Gives a field's text; an empty string if it has none. */
export type Fields = (name: string) => string;

interface Props {
  submit: string;
  action: (field: Fields) => Promise<unknown> | unknown;
  done?: () => void;
  children?: ReactNode;
  /** Set if the action changes nothing in the books. */
  readOnly?: boolean;
}

export function Form({ submit, action, done, children, readOnly }: Props) {
  const [state, setState] = useState<{ busy?: boolean; problem?: string }>({});
  async function run(form: HTMLFormElement) {
    const given = new FormData(form);
    setState({ busy: true });
    try {
      await action((name) => String(given.get(name) ?? ""));
      setState({});
      done?.();
      if (!readOnly) await queries.invalidateQueries();
    } catch (error) {
      setState({ problem: (error as Error).message });
    }
  }
  return (
    <form
      className="form"
      onSubmit={(event) => {
        event.preventDefault();
        event.stopPropagation();
        if (!state.busy) void run(event.currentTarget);
      }}
    >
      {children}
      {state.problem && (
        <p className="problem" role="alert">
          {state.problem}
        </p>
      )}
      <button type="submit" className="primary" aria-disabled={state.busy}>
        {state.busy ? t("Working…") : submit}
      </button>
    </form>
  );
}

interface FieldProps extends ComponentProps<"input"> {
  label: string;
  hint?: string;
  /** Ids to suggest, each with its name. */
  suggestions?: [string, string][];
}

export function Field({ label, hint, suggestions, ...input }: FieldProps) {
  const id = useId();
  return (
    <div className="field">
      <label htmlFor={id}>{label}</label>
      <input
        id={id}
        autoComplete="off"
        list={suggestions && `${id}-list`}
        aria-describedby={hint && `${id}-hint`}
        {...input}
      />
      {hint && <small id={`${id}-hint`}>{hint}</small>}
      {suggestions && (
        <datalist id={`${id}-list`}>
          {suggestions.map(([value, name]) => (
            <option key={value} value={value} label={name} />
          ))}
        </datalist>
      )}
    </div>
  );
}

interface PickProps<Value> {
  label: string;
  options: [Value, string][];
  state: readonly [Value, (value: Value) => void];
}

export function Pick<Value extends string>({ label, options, state }: PickProps<Value>) {
  const [id, [value, set]] = [useId(), state];
  return (
    <div className="field">
      <label htmlFor={id}>{label}</label>
      <select id={id} value={value} onChange={(event) => set(event.target.value as Value)}>
        {options.map(([option, text]) => (
          <option key={option} value={option}>
            {text}
          </option>
        ))}
      </select>
    </div>
  );
}

/** One id for one form, so that sending it again after a lost answer books nothing twice. */
export function useEntryId() {
  const random = () => crypto.getRandomValues(new BigUint64Array(2)).join("-");
  return useState(() => `dashboard-${random()}`)[0];
}

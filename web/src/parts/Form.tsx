import {
  type ComponentProps,
  type ContextType,
  createContext,
  type ReactNode,
  useEffect,
  useId,
  useRef,
  useState,
} from "react";
import { ApiError, Unanswered } from "../api/client";
import { queries } from "../api/queries";
import { notify } from "../state/notice";
import { t } from "../text/language";
import { Details } from "./Loaded";

/** Gives a field's text; an empty string if it has none. */
export type Fields = (name: string) => string;

/** By name, the fields that work out their text on sending. One that gives none stops the form. */
export const Resolvers = createContext(new Map<string, () => Promise<string | undefined>>());

interface Props {
  submit: string;
  /** If it gives a text, that says what was done. */
  action: (field: Fields) => Promise<unknown> | unknown;
  done?: () => void;
  children?: ReactNode;
  /** Set if the action changes nothing in the books. */
  readOnly?: boolean;
}

export function Form({ submit, action, done, children, readOnly }: Props) {
  const [state, setState] = useState<{ busy?: boolean; problem?: Error }>({});
  const [resolvers] = useState<ContextType<typeof Resolvers>>(() => new Map());
  const [life] = useState({ isGone: false, onGone: () => {} });
  useEffect(() => {
    life.isGone = false;
    return () => {
      life.isGone = true;
      life.onGone();
    };
  }, [life]);
  async function run(form: HTMLFormElement) {
    const [given, dialog] = [new FormData(form), form.closest("dialog")];
    const what = [submit, dialog?.dataset.subject].filter(Boolean).join(" · ");
    life.onGone = () => {};
    setState({ busy: true });
    try {
      const texts = new Map(
        await Promise.all([...resolvers].map(async ([name, get]) => [name, await get()] as const)),
      );
      if ([...texts.values()].includes(undefined)) return setState({});
      const result = await action((name) => texts.get(name) ?? String(given.get(name) ?? ""));
      setState({});
      done?.();
      if (!readOnly) notify(typeof result === "string" ? result : t("Done: {what}", { what }));
    } catch (error) {
      const problem = readOnly ? (error as Error) : asOutcome(error as Error);
      const isUnknown = problem instanceof Unanswered;
      const told = { what, why: problem.message };
      const say = () =>
        notify(t(isUnknown ? "{what}: {why}" : "Not done: {what}. {why}", told), true);
      setState({ problem });
      // The refresh below can remove the row that this form belongs to, and the message with it.
      if (!readOnly) life.onGone = () => (isUnknown || !dialog?.dataset.closedByHand) && say();
      if (!readOnly && life.isGone) say();
    }
    // A change may have been made even if its answer was lost.
    if (!readOnly) await queries.invalidateQueries();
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
      <Resolvers value={resolvers}>{children}</Resolvers>
      {state.problem && (
        <div className="problem" role="alert">
          {state.problem.message}
          <Details open of={state.problem} />
          {state.problem instanceof ApiError && state.problem.mayBeNew && (
            <Check name="new" label={t("It is not a mistake. Go on.")} />
          )}
        </div>
      )}
      <button type="submit" className="primary" aria-disabled={state.busy}>
        {state.busy ? t("Working…") : submit}
      </button>
    </form>
  );
}

/** The server answers 503 only if it changed nothing. After any other failure, nobody knows. */
function asOutcome(error: Error) {
  if (!(error instanceof ApiError) || error.status === 503) return error;
  if (error.status && error.status < 500) return error;
  return new Unanswered(
    `${error.message} ${t("The change may have been made. Look before you send it again.")}`,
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

export function Check({ label, ...input }: ComponentProps<"input"> & { label: string }) {
  return (
    <label className="inline">
      <input type="checkbox" {...input} />
      {label}
    </label>
  );
}

/** A secret that was just made. */
export function ShownOnce({ label, value }: { label: string; value: string }) {
  const box = useRef<HTMLInputElement>(null);
  function copy() {
    box.current?.select();
    // Unlike the clipboard's own API, this also works on a page that is served without TLS.
    if (document.execCommand("copy")) notify(t("Copied."));
  }
  return (
    <div className="form">
      <Field
        ref={box}
        label={label}
        hint={t("Copy it now. It cannot be shown again.")}
        value={value}
        readOnly
        autoFocus
        onFocus={(event) => event.target.select()}
      />
      <button type="button" className="primary" onClick={copy}>
        {t("Copy")}
      </button>
    </div>
  );
}

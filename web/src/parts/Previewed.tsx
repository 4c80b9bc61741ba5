import { useQuery } from "@tanstack/react-query";
import type { ReactNode } from "react";
import { post } from "../api/client";
import type { Body, Posted } from "../api/types";
import { t } from "../text/language";
import { Facts } from "./Card";
import { Form } from "./Form";
import { Loaded } from "./Loaded";
import { Money } from "./Money";

type Path = "/v1/ledger/settle" | "/v1/ledger/reprice" | "/v1/imports/{import_id}/undo";

interface Props<P extends Path> {
  path: P;
  /** The id in the path. */
  at?: string;
  body: Partial<Body<P>>;
  submit: string;
  done: () => void;
  facts: (sum: (name: keyof Posted<P>) => number) => [string, ReactNode][];
}

/** A change to the ledger, which the server makes in parts. It is shown before it is made. */
export function Previewed<P extends Path>({ path, at = "", body, submit, done, facts }: Props<P>) {
  async function run(commit: boolean) {
    const parts: Posted<Path>[] = [];
    do {
      const part = { ...body, commit, cursor: parts.at(-1)?.next_cursor } as Body<Path>;
      parts.push(await post(path.replace(/\{.*\}/, encodeURIComponent(at)) as Path, part));
    } while (parts.at(-1)?.next_cursor);
    return parts;
  }
  const preview = useQuery({ queryKey: [path, at, body], queryFn: () => run(false), gcTime: 0 });
  return (
    <Loaded query={preview}>
      {(parts) => {
        const micros = parts.reduce((sum, part) => sum + (part.spend_delta_micros ?? 0n), 0n);
        const sum = (name: keyof Posted<P>) =>
          parts.reduce((n, part) => n + Number((part as Posted<P>)[name] ?? 0), 0);
        return (
          <Form submit={submit} action={() => run(true)} done={done}>
            <p className="muted">{t("This is a preview. Nothing has changed yet.")}</p>
            <Facts
              facts={[
                [t("Change in spend"), <Money key="spend" micros={micros} exact />],
                ...facts(sum),
              ]}
            />
          </Form>
        );
      }}
    </Loaded>
  );
}

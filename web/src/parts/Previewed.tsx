import { useQuery } from "@tanstack/react-query";
import type { ReactNode } from "react";
import { at, post, toJson, Unanswered } from "../api/client";
import type { Body, Posted, Schema } from "../api/types";
import { t } from "../text/language";
import { exactMoney } from "../text/money";
import { count } from "../text/numbers";
import { Facts } from "./Card";
import { Form } from "./Form";
import { Loaded } from "./Loaded";
import { Money } from "./Money";

type Path =
  "/v1/ledger/settle" | "/v1/ledger/reprice" | "/v1/keys/assign" | "/v1/imports/{import_id}/undo";

export interface Effect {
  micros: bigint;
  facts: [string, string][];
  note?: ReactNode;
}

interface Props<P extends Path> {
  path: P;
  /** The id in the path. */
  id?: string;
  body: Partial<Body<P>>;
  /** A price that is previewed with the change, and saved only with it. */
  price?: Schema["Price"];
  submit: string;
  done: () => void;
  effect: (parts: Posted<P>[]) => Effect;
}

/** A change to the ledger, which the server makes in parts. What is shown is booked, or nothing. */
export function Previewed<P extends Path>({
  path,
  id = "",
  body,
  price,
  submit,
  done,
  effect,
}: Props<P>) {
  async function run(more: { commit?: true; [name: string]: unknown }) {
    const parts: Posted<Path>[] = [];
    do {
      const part = { ...body, ...more, cursor: parts.at(-1)?.next_cursor } as Body<Path>;
      const answer = await post(at(path, id) as Path, part).catch((error: Error) => {
        if (!(more.commit && parts.length)) throw error;
        throw new Unanswered(
          `${error.message} ${t("A part is booked. It is safe to send this again for the rest.")}`,
        );
      });
      parts.push(answer);
    } while (parts.at(-1)?.next_cursor);
    return {
      ...effect(parts as Posted<P>[]),
      version: (parts[0] as Partial<Schema["PricingResult"]>).prices_version,
    };
  }
  async function commit(shown: Effect) {
    const check = async (more: { with_price?: Schema["Price"] }) => {
      const now = await run(more);
      if (toJson([now.micros, now.facts]) === toJson([shown.micros, shown.facts]))
        return now.version;
      throw new Error(
        t("This has changed since it was shown, so nothing more was booked. Look at it again."),
      );
    };
    if (price) {
      await check({ with_price: price });
      await post("/v1/prices", { prices: [price] });
    }
    const { micros } = await run({ commit: true, prices_version: await check({}) });
    return t("Booked: {amount}.", { amount: exactMoney(micros) });
  }
  const preview = useQuery({
    queryKey: [path, id, body, price],
    queryFn: () => run({ with_price: price }),
    // The figures must not change under someone who is about to agree to them.
    gcTime: 0,
    refetchInterval: false,
    refetchOnWindowFocus: false,
  });
  return (
    <Loaded query={preview}>
      {(shown) => (
        <Form submit={submit} action={() => commit(shown)} done={done}>
          <p className="muted">
            {t("This is a preview. Nothing has changed yet.")} {shown.note}
          </p>
          <Facts
            facts={[
              [t("Spend"), <Money key="spend" micros={shown.micros} exact />],
              ...shown.facts,
            ]}
          />
        </Form>
      )}
    </Loaded>
  );
}

export function sumOf<Name extends string>(parts: Partial<Record<Name, number>>[], name: Name) {
  return count(parts.reduce((sum, part) => sum + (part[name] ?? 0), 0));
}

export function spendOf(parts: { spend_delta_micros?: bigint }[]) {
  return parts.reduce((sum, part) => sum + (part.spend_delta_micros ?? 0n), 0n);
}

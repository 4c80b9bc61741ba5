import { useState } from "react";
import { post } from "../../api/client";
import type { Schema } from "../../api/types";
import { Opener } from "../../parts/Dialog";
import { type Fields, Form } from "../../parts/Form";
import { useNames } from "../../state/names";
import { useOrg } from "../../state/viewer";
import { t, word } from "../../text/language";
import { count } from "../../text/numbers";

/** One opener serves both, so that what is left to do stays open once the row has changed. */
export function OffboardOrRestore({ person }: { person: Schema["DirectoryEntry"] }) {
  const [nameOf, View] = [useNames(), person.deleted ? Restore : Offboard];
  return (
    <Opener
      label={t(person.deleted ? "Restore" : "Offboard")}
      title={nameOf("account", person.id)}
      kind="quiet"
    >
      {(close) => <View id={person.id} done={close} />}
    </Opener>
  );
}

interface Props {
  id: string;
  done: () => void;
}

function Offboard({ id, done }: Props) {
  const [org_id, nameOf] = [useOrg(), useNames()];
  const [left, setLeft] = useState<Schema["Offboarded"]>();
  async function offboard(field: Fields) {
    const ended = await post("/v1/accounts/offboard", {
      org_id,
      account_id: id,
      new: !!field("new"),
    });
    if (ended.other_keys.length || ended.tokens_to_rotate.length) setLeft(ended);
    else done();
    return t("Ended. Keys: {keys}. Tokens: {tokens}. Sign-ins: {signIns}.", {
      keys: count(ended.keys),
      tokens: count(ended.tokens),
      signIns: count(ended.sign_ins),
    });
  }
  if (left) {
    return (
      <div className="form">
        <ToDo
          title={t("Keys to revoke at the provider")}
          why={t(
            "These were not issued here. Proxies refuse them, but a provider still takes its own.",
          )}
          items={left.other_keys.map((key) => [key, nameOf("key", key)])}
        />
        <ToDo
          title={t("Tokens to replace")}
          why={t(
            "These go on working, so that no usage is lost. Make new ones, and then revoke these.",
          )}
          items={left.tokens_to_rotate.map((token) => [
            token.id,
            `${token.label || token.id} · ${word(token.role)}`,
          ])}
        />
      </div>
    );
  }
  return (
    <Form submit={t("End their access")} action={offboard}>
      <p>
        {t(
          "Their keys, tokens and sign-ins end at once. Their history stays until you erase them.",
        )}
      </p>
    </Form>
  );
}

function ToDo({ title, why, items }: { title: string; why: string; items: [string, string][] }) {
  if (!items.length) return null;
  return (
    <div className="field">
      <strong>{title}</strong>
      <p className="muted">{why}</p>
      <ul className="problem to-do">
        {items.map(([id, text]) => (
          <li key={id} title={id}>
            {text}
          </li>
        ))}
      </ul>
    </div>
  );
}

function Restore({ id, done }: Props) {
  const org_id = useOrg();
  const restore = () =>
    post("/v1/directory", { org_id, entries: [{ kind: "account", id, deleted: false }] });
  return (
    <Form submit={t("Restore their access")} action={restore} done={done}>
      <p>
        {t(
          "They can sign in and be given keys again. What was revoked stays revoked, and their other keys and tokens work again.",
        )}
      </p>
    </Form>
  );
}

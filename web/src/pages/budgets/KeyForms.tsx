import { useState } from "react";
import { post, send, withParams } from "../../api/client";
import type { Schema } from "../../api/types";
import { Check, Field, type Fields, Form, Pick, ShownOnce } from "../../parts/Form";
import { IdField, idsIn } from "../../parts/IdField";
import { Table } from "../../parts/Table";
import { useNames } from "../../state/names";
import { useOrg, useViewer } from "../../state/viewer";
import { books } from "../../text/books";
import { t } from "../../text/language";
import { parseMicros, plainDecimal } from "../../text/money";
import { addDays, dateAt } from "../../text/time";
import { DECIMAL } from "../settings/PriceForm";

type Key = Schema["KeyItem"];

const SPARES_HINT = "Write each as upstream=spare, with commas between them.";

export function NewKey() {
  const [org_id, viewer] = [useOrg(), useViewer()];
  const [made, setMade] = useState<string>();
  const isUser = viewer.role === "user";
  const hasKey = viewer.has_provider_key;
  const [allowed, setAllowed] = useState<string[]>();
  const upstreams = Object.keys(hasKey);
  const isAnyServed = upstreams.some((name) => hasKey[name]);
  const lacking = (allowed ?? (isAnyServed ? [] : upstreams)).filter((name) => !hasKey[name]);
  const warning = !!upstreams.length && !!lacking.length && (
    <p className="problem">
      {t("This server's proxy has no provider key for {names}, so it will refuse this key there.", {
        names: lacking.join(", "),
      })}
    </p>
  );
  async function issue(field: Fields) {
    setAllowed(idsIn(field("upstreams")));
    const account_id = isUser ? viewer.account_id : field("account");
    setMade((await post("/v1/keys", { org_id, account_id, ...settingsIn(field) })).token);
  }
  if (made)
    return (
      <div className="form">
        {warning}
        <ShownOnce label={t("The new key")} value={made} />
      </div>
    );
  return (
    <Form submit={t("Issue the key")} action={issue}>
      {warning}
      {!isUser && <IdField introduces of="account" label={t("Person")} name="account" required />}
      <KeyFields />
    </Form>
  );
}

export function EditKey({
  of,
  shared,
  done,
}: {
  of: Key;
  shared: string | null;
  done: () => void;
}) {
  const isUser = useViewer().role === "user";
  async function save(field: Fields) {
    const before: Record<string, string> = textsOf(of);
    const changes = Object.entries(settingsIn(field)).filter(
      ([name]) => field(name) !== before[name],
    );
    if (!changes.length) return t("Nothing was changed.");
    await send("PATCH", `/v1/keys/${of.id}`, Object.fromEntries(changes));
  }
  return (
    <Form submit={t("Save")} action={save} done={done}>
      {isUser && <p className="muted">{t("You can rename it, or narrow what it may do.")}</p>}
      {!isUser && shared && (
        <p className="muted">
          {t("It shares the cap and terms of {key}, so its own can only be narrower.", {
            key: shared,
          })}
        </p>
      )}
      <KeyFields of={of} />
    </Form>
  );
}

function KeyFields({ of }: { of?: Key }) {
  const [isUser, texts] = [useViewer().role === "user", textsOf(of)];
  const filled = (name: keyof typeof texts) => ({ name, defaultValue: texts[name] });
  const { name, cap_micros, expires_at, ...more } = texts;
  const whole = { type: "number", min: 1 };
  return (
    <>
      <Field label={t("Name")} {...filled("name")} maxLength={255} />
      <CapAndEnd of={of} />
      <details open={Object.values(more).some(Boolean)}>
        <summary>{t("More")}</summary>
        <div className="form">
          <IdField
            many
            of="model"
            label={t("Only these models")}
            name="models"
            initial={of?.models}
            hint={t("With commas between them. A * stands for any text.")}
          />
          <div className="pair">
            {isUser ? (
              // A user is not told which upstreams there are, so none can be suggested.
              <input type="hidden" {...filled("upstreams")} />
            ) : (
              <IdField
                many
                of="upstream"
                label={t("Only these upstreams")}
                name="upstreams"
                initial={of?.upstreams}
              />
            )}
            <IdField
              of="project"
              label={t("Project")}
              name="project"
              initial={idsIn(texts.project)}
            />
            <Field {...whole} label={t("Requests a minute")} {...filled("rpm")} />
            <Field {...whole} label={t("Tokens a minute")} {...filled("tpm")} />
            <Field {...whole} label={t("Calls at once")} {...filled("max_parallel")} />
          </div>
          <Field label={t("Spare upstreams")} {...filled("failover")} hint={t(SPARES_HINT)} />
          {isUser ? (
            <input type="hidden" {...filled("names_accounts")} />
          ) : (
            <Check
              name="names_accounts"
              defaultChecked={of?.names_accounts}
              label={t("Let each call name the account to bill")}
            />
          )}
        </div>
      </details>
    </>
  );
}

function CapAndEnd({ of }: { of?: Key }) {
  const { cap_micros, expires_at } = textsOf(of);
  return (
    <div className="pair">
      <Field
        {...DECIMAL}
        label={t("Monthly cap in {currency}", { currency: books.currency })}
        name="cap_micros"
        defaultValue={cap_micros}
      />
      <Field
        label={t("Last day")}
        name="expires_at"
        type="date"
        defaultValue={expires_at}
        min={of?.state === "active" || !of ? dateAt(Date.now()) : undefined}
      />
    </div>
  );
}

/** What the form's fields hold before anything is typed. */
function textsOf(key?: Key) {
  return {
    name: key?.name ?? "",
    cap_micros: plainDecimal(key?.cap_micros),
    expires_at: key?.expires_at ? dateAt(Date.parse(key.expires_at) - 1) : "",
    models: key?.models?.join("\n") ?? "",
    upstreams: key?.upstreams?.join("\n") ?? "",
    project: key?.project ?? "",
    rpm: String(key?.rpm ?? ""),
    tpm: String(key?.tpm ?? ""),
    max_parallel: String(key?.max_parallel ?? ""),
    failover: sparesOf(key?.failover),
    names_accounts: key?.names_accounts ? "on" : "",
  };
}

function settingsIn(field: Fields) {
  return {
    name: field("name").trim() || null,
    cap_micros: field("cap_micros") ? parseMicros(field("cap_micros")) : null,
    expires_at: field("expires_at") ? addDays(field("expires_at"), 1) : null,
    models: idsIn(field("models")) ?? null,
    upstreams: idsIn(field("upstreams")) ?? null,
    project: field("project") || null,
    rpm: Number(field("rpm")) || null,
    tpm: Number(field("tpm")) || null,
    max_parallel: Number(field("max_parallel")) || null,
    failover: failoverIn(field("failover")),
    names_accounts: !!field("names_accounts"),
  };
}

export function sparesOf(failover: Key["failover"]) {
  return Object.entries(failover ?? {})
    .flatMap(([upstream, spares]) => spares.map((spare) => `${upstream}=${spare}`))
    .join(", ");
}

function failoverIn(text: string) {
  const spares = new Map<string, string[]>();
  for (const pair of text.split(/[,，]/).filter((each) => each.trim())) {
    const [upstream, spare, ...rest] = pair.split("=").map((each) => each.trim());
    if (!upstream || !spare || rest.length)
      throw new Error(`${t("Spare upstreams")}: ${t(SPARES_HINT)}`);
    spares.set(upstream, [...(spares.get(upstream) ?? []), spare]);
  }
  return spares.size ? Object.fromEntries(spares) : null;
}

export function Rotation({ of }: { of: Key }) {
  const [overlap, [made, setMade]] = [useState(""), useState<string>()];
  async function rotate() {
    const answer = await send("POST", `/v1/keys/${of.id}/rotate`, { overlap: overlap[0] || null });
    setMade((await answer.json()).token);
  }
  if (made) return <ShownOnce label={t("The new key")} value={made} />;
  return (
    <Form submit={t("Rotate the key")} action={rotate}>
      <Pick
        label={t("The old key stops working")}
        state={overlap}
        options={[
          ["", t("At once")],
          ["1h", t("In an hour")],
          ["1d", t("In a day")],
          ["7d", t("In a week")],
        ]}
      />
      <p className="muted">
        {t("Its budgets and its history stay.")}{" "}
        {of.old_token_ends_at && t("The key from before the last rotation stops at once.")}
      </p>
    </Form>
  );
}

export function ForStaff() {
  const [org_id, nameOf, [file, setFile]] = [useOrg(), useNames(), useState<File>()];
  const [made, setMade] = useState<Schema["StaffKeys"]>();
  async function issue(field: Fields) {
    const { cap_micros, expires_at } = settingsIn(field);
    const path = withParams("/v1/keys/staff", {
      org_id,
      cap_micros: cap_micros?.toString(),
      expires_at: expires_at ?? undefined,
      new: String(!!field("new")),
    });
    setMade(await (await send("POST", path, file)).json());
  }
  if (made) {
    const names = made.offboarded.map((id) => nameOf("account", id)).join(", ");
    return (
      <div className="form">
        {!!made.items.length && (
          <p className="problem">{t("Export them now. They cannot be shown again.")}</p>
        )}
        {names && (
          <p>{t("These people are offboarded, so they got no key: {names}.", { names })}</p>
        )}
        <div>
          <Table<Schema["NewKey"]>
            csv="keys"
            label={t("Issued keys")}
            rows={made.items}
            empty={t(
              names
                ? "Nobody else in the file needs a key."
                : "Everyone in the file has a key already.",
            )}
            columns={[
              { title: t("Person"), value: (key) => key.account_id },
              { title: t("Key"), value: (key) => key.token },
            ]}
          />
        </div>
      </div>
    );
  }
  return (
    <Form submit={t("Issue the keys")} action={issue}>
      <Field
        label={t("File")}
        type="file"
        required
        onChange={(event) => setFile(event.target.files?.[0])}
        hint={t(
          "A table with the column id, and perhaps name and team. Each person who has no key gets one.",
        )}
      />
      <CapAndEnd />
    </Form>
  );
}

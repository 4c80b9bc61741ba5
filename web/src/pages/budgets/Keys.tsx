import { useState } from "react";
import { post, send, withParams } from "../../api/client";
import { usePage } from "../../api/queries";
import type { Schema } from "../../api/types";
import { Card } from "../../parts/Card";
import { timeColumn } from "../../parts/columns";
import { Confirm, Opener } from "../../parts/Dialog";
import type { Fields } from "../../parts/Form";
import { Field, Form, ShownOnce } from "../../parts/Form";
import { IdField, idsIn } from "../../parts/IdField";
import { Loaded } from "../../parts/Loaded";
import { Table } from "../../parts/Table";
import { useNames } from "../../state/names";
import { useOrg, useViewer } from "../../state/viewer";
import { books } from "../../text/books";
import { t, word } from "../../text/language";
import { parseMicros } from "../../text/money";
import { count } from "../../text/numbers";
import { addDays, dateAt } from "../../text/time";
import { DECIMAL } from "../settings/PriceForm";

type Row = Schema["KeyItem"];

export function Keys() {
  const [org_id, nameOf, { role, may_make_keys }] = [useOrg(), useNames(), useViewer()];
  const { query, paging } = usePage("/v1/keys", { org_id });
  const isUser = role === "user";
  const mayChange = !isUser || may_make_keys;
  if (!mayChange && !query.data?.items.length) return null;
  const actions = (key: Row) => {
    const [title, path] = [key.name || key.id, `/v1/keys/${key.id}`];
    if (key.state !== "active") return <span className="badge">{word(key.state)}</span>;
    return (
      mayChange && (
        <>
          <Opener label={t("Rotate")} title={title} kind="quiet">
            {() => <Rotation path={path} />}
          </Opener>
          <Confirm
            label={t("Revoke")}
            title={title}
            submit={t("Revoke the key")}
            action={() => send("DELETE", path)}
          >
            {t("Every proxy refuses it within two seconds. This cannot be taken back.")}
          </Confirm>
        </>
      )
    );
  };
  return (
    <Card
      title={t("Issued keys")}
      note={t("Programs send one to the proxy, in place of the provider's key.")}
      actions={
        <>
          {!isUser && <Opener label={t("For a staff file")}>{() => <ForStaff />}</Opener>}
          {mayChange && (
            <Opener label={t("Issue a key")} kind="primary">
              {() => <NewKey />}
            </Opener>
          )}
        </>
      }
    >
      <Loaded query={query}>
        {({ items }) => (
          <Table<Row>
            sortable
            label={t("Issued keys")}
            rows={items}
            paging={paging}
            empty={t("There are none.")}
            columns={[
              { title: t("Key"), value: (key) => key.name || key.id },
              ...(isUser
                ? []
                : [{ title: t("Owner"), value: (key: Row) => nameOf("account", key.account_id) }]),
              { title: t("Limited to"), value: termsOf, minor: true },
              timeColumn(t("Last used"), (key) => key.last_used_at, true),
              timeColumn(t("Expires"), (key) => key.expires_at, true),
              { title: t("Actions"), cell: actions },
            ]}
          />
        )}
      </Loaded>
    </Card>
  );
}

function termsOf({ models, upstreams, rpm, tpm, max_parallel }: Row) {
  return [
    ...(models ?? []),
    ...(upstreams ?? []),
    rpm && t("{n} requests a minute", { n: count(rpm) }),
    tpm && t("{n} tokens a minute", { n: count(tpm) }),
    max_parallel && t("{n} at once", { n: count(max_parallel) }),
  ]
    .filter(Boolean)
    .join(", ");
}

function Rotation({ path }: { path: string }) {
  const [made, setMade] = useState<string>();
  if (made) return <ShownOnce label={t("The new key")} value={made} />;
  return (
    <Form
      submit={t("Rotate the key")}
      action={async () => setMade((await (await send("POST", `${path}/rotate`)).json()).token)}
    >
      <p>{t("The old one stops working. Its budgets and its history stay.")}</p>
    </Form>
  );
}

function NewKey() {
  const [org_id, viewer] = [useOrg(), useViewer()];
  const [made, setMade] = useState<string>();
  const isUser = viewer.role === "user";
  async function issue(field: Fields) {
    const limit_micros = field("cap") ? parseMicros(field("cap")) : undefined;
    const [rpm, tpm, max_parallel] = ["rpm", "tpm", "parallel"].map(
      (name) => Number(field(name)) || null,
    );
    const { id, token } = await post("/v1/keys", {
      org_id,
      account_id: isUser ? viewer.account_id : field("account"),
      name: field("name").trim() || null,
      expires_at: field("last") ? addDays(field("last"), 1) : null,
      models: idsIn(field("models")),
      upstreams: idsIn(field("upstreams")),
      project: field("project") || null,
      rpm,
      tpm,
      max_parallel,
    });
    if (limit_micros !== undefined) {
      const cap = { org_id, period: "month", action: "block", limit_micros, where: { key: [id] } };
      await send("PUT", `/v1/budgets/cap-${id}`, cap);
    }
    setMade(token);
  }
  if (made) return <ShownOnce label={t("The new key")} value={made} />;
  const whole = { type: "number", min: 1 };
  return (
    <Form submit={t("Issue the key")} action={issue}>
      {!isUser && <IdField of="account" label={t("Person")} name="account" required />}
      <Field label={t("Name")} name="name" maxLength={255} />
      <div className="pair">
        {!isUser && (
          <Field
            {...DECIMAL}
            label={t("At most, in {currency} a month", { currency: books.currency })}
            name="cap"
          />
        )}
        <Field label={t("Last day")} name="last" type="date" min={dateAt(Date.now())} />
      </div>
      {!isUser && (
        <details>
          <summary>{t("More")}</summary>
          <div className="form">
            <IdField
              many
              of="model"
              label={t("Only these models")}
              name="models"
              hint={t("With commas between them. A * stands for any text.")}
            />
            <div className="pair">
              <IdField many of="upstream" label={t("Only these upstreams")} name="upstreams" />
              <IdField of="project" label={t("Project")} name="project" />
              <Field {...whole} label={t("Requests a minute")} name="rpm" />
              <Field {...whole} label={t("Tokens a minute")} name="tpm" />
              <Field {...whole} label={t("Calls at once")} name="parallel" />
            </div>
          </div>
        </details>
      )}
    </Form>
  );
}

function ForStaff() {
  const [org_id, [file, setFile]] = [useOrg(), useState<File>()];
  const [made, setMade] = useState<Schema["NewKey"][]>();
  const issue = async () =>
    setMade(
      (await (await send("POST", withParams("/v1/keys/staff", { org_id }), file)).json()).items,
    );
  if (made) {
    return (
      <>
        {!!made.length && (
          <p className="problem">{t("Export them now. They cannot be shown again.")}</p>
        )}
        <Table<Schema["NewKey"]>
          csv="keys"
          label={t("Issued keys")}
          rows={made}
          empty={t("Everyone in the file has a key already.")}
          columns={[
            { title: t("Person"), value: (key) => key.account_id },
            { title: t("Key"), value: (key) => key.token },
          ]}
        />
      </>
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
    </Form>
  );
}

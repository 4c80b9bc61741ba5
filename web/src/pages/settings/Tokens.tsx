import { useState } from "react";
import { post, send } from "../../api/client";
import { usePage } from "../../api/queries";
import type { Schema } from "../../api/types";
import { Card } from "../../parts/Card";
import { timeColumn } from "../../parts/columns";
import { Confirm, Opener } from "../../parts/Dialog";
import { Field, type Fields, Form, Pick, ShownOnce } from "../../parts/Form";
import { IdField } from "../../parts/IdField";
import { Loaded } from "../../parts/Loaded";
import { Table } from "../../parts/Table";
import { shortId, useNames } from "../../state/names";
import { useOrg } from "../../state/viewer";
import { t, word } from "../../text/language";

type Token = Schema["TokenItem"];

export function Tokens() {
  const [org, nameOf] = [useOrg(), useNames()];
  const { query, paging } = usePage("/v1/tokens", {});
  const named = (token: Token, of: "account" | "key", id: string) =>
    id && ([org, ""].includes(token.org_id) ? nameOf(of, id) : shortId(id));
  const reach = (token: Token) =>
    [token.org_id || t("Every org"), token.team, named(token, "key", token.key)]
      .filter(Boolean)
      .join(" · ");
  return (
    <Card
      title={t("Access tokens")}
      note={t("For signing in and for the API. Only their digests are stored.")}
      actions={
        <Opener label={t("Make a token")} kind="primary">
          {() => <NewToken />}
        </Opener>
      }
    >
      <Loaded query={query}>
        {({ items }) => (
          <Table<Token>
            sortable
            label={t("Access tokens")}
            rows={items}
            paging={paging}
            empty={t("There are none.")}
            columns={[
              {
                title: t("Label"),
                value: (token) => token.label || token.id,
                cell: (token) => (
                  <>
                    {token.label || token.id}{" "}
                    {token.revoked_at && <span className="badge">{t("Revoked")}</span>}
                  </>
                ),
              },
              { title: t("Role"), value: (token) => word(token.role) },
              { title: t("Person"), value: (token) => named(token, "account", token.account_id) },
              { title: t("Applies to"), value: reach, minor: true },
              {
                title: t("Made by"),
                value: (token) => named(token, "account", token.made_by),
                minor: true,
              },
              timeColumn(t("Made"), (token) => token.created_at, true),
              { title: t("Actions"), cell: (token) => <Revoke token={token} /> },
            ]}
          />
        )}
      </Loaded>
    </Card>
  );
}

function Revoke({ token }: { token: Token }) {
  if (token.revoked_at) return null;
  return (
    <Confirm
      label={t("Revoke")}
      title={token.label || token.id}
      submit={t("Revoke the token")}
      action={() => send("DELETE", `/v1/tokens/${token.id}`)}
    >
      {t("It stops working at once, and whoever signed in with it is signed out.")}
    </Confirm>
  );
}

function NewToken() {
  const [org_id, role] = [useOrg(), useState<Token["role"]>("user")];
  const [made, setMade] = useState<string>();
  async function make(field: Fields) {
    const [account_id, key, team, label] = ["account", "key", "team", "label"].map(
      (name) => field(name).trim() || null,
    );
    setMade(
      (await post("/v1/tokens", { org_id, role: role[0], account_id, key, team, label })).token,
    );
  }
  if (made) return <ShownOnce label={t("The new token")} value={made} />;
  return (
    <Form submit={t("Make the token")} action={make}>
      <Pick
        label={t("Role")}
        state={role}
        options={[
          ["user", t("User: sees one person's spend")],
          ["viewer", t("Viewer: reads, and changes nothing")],
          ["proxy", t("Proxy: reports calls, and follows keys and budgets")],
          ["ingest", t("Sender: reports calls, and reads nothing")],
          ["admin", t("Admin: everything in this org")],
        ]}
      />
      <IdField
        introduces
        of="account"
        label={t("Person")}
        name="account"
        required={role[0] === "user"}
        hint={t(
          ["ingest", "proxy"].includes(role[0])
            ? "Who looks after it. Offboarding them lists it, to be replaced."
            : "Whom it is for. Offboarding them ends it.",
        )}
      />
      {role[0] === "user" && <IdField of="key" label={t("Only this key")} name="key" />}
      {role[0] === "viewer" && <IdField of="team" label={t("Only this team")} name="team" />}
      <Field label={t("Label")} name="label" />
    </Form>
  );
}

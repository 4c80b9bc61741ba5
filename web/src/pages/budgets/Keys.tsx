import { send } from "../../api/client";
import { usePage } from "../../api/queries";
import type { Schema } from "../../api/types";
import { Card } from "../../parts/Card";
import { timeColumn } from "../../parts/columns";
import { Confirm, Opener } from "../../parts/Dialog";
import { Loaded } from "../../parts/Loaded";
import { Table } from "../../parts/Table";
import { useNames } from "../../state/names";
import { useOrg, useViewer } from "../../state/viewer";
import { t, word } from "../../text/language";
import { count, UNKNOWN } from "../../text/numbers";
import { when } from "../../text/time";
import { EditKey, ForStaff, NewKey, Rotation, sparesOf } from "./KeyForms";

type Row = Schema["KeyItem"];

export function Keys() {
  const [org_id, nameOf, { role, may_make_keys }] = [useOrg(), useNames(), useViewer()];
  const { query, paging } = usePage("/v1/keys", { org_id });
  const isUser = role === "user";
  const mayChange = !isUser || may_make_keys;
  if (!mayChange && !query.data?.items.length) return null;
  const keys = query.data?.items ?? [];
  const sharedBy = ({ shares_with: id }: Row) =>
    id && (keys.find((key) => key.id === id)?.name || nameOf("key", id));
  const described = (key: Row) => (
    <>
      {key.name || key.id}{" "}
      {key.state !== "active" && <span className="badge">{word(key.state)}</span>}
      {keys.some((each) => each !== key && isTwin(each, key)) && (
        <small className="below">{key.id}</small>
      )}
      {key.shares_with && (
        <small className="below wraps">
          {t("Shares the cap and terms of {key}", { key: sharedBy(key) ?? "" })}
        </small>
      )}
      {key.old_token_ends_at && (
        <small className="below wraps">
          {t("The old key works until {time}", { time: when(key.old_token_ends_at, "hour") })}
        </small>
      )}
    </>
  );
  const owner = {
    title: t("Owner"),
    value: (key: Row) => nameOf("account", key.account_id),
    cell: (key: Row) => (
      <>
        {nameOf("account", key.account_id)}{" "}
        {key.is_owner_offboarded && <span className="badge">{t("Offboarded")}</span>}
      </>
    ),
  };
  // A revoked key still sets the cap and the terms of those that share it.
  const stillCounts = (key: Row) =>
    key.state !== "revoked" ||
    keys.some((each) => each.shares_with === key.id && each.state === "active");
  const cap = {
    title: t("Monthly cap"),
    value: (key: Row) => (stillCounts(key) ? key.cap_micros : null),
    numeric: true,
    minor: !isUser,
  };
  const actions = (key: Row) => {
    const title = [key.name || key.id, !isUser && owner.value(key)].filter(Boolean).join(" · ");
    const isActive = key.state === "active";
    return (
      <>
        {mayChange && stillCounts(key) && (
          <Opener label={t("Edit")} title={title} kind="quiet">
            {(close) => <EditKey of={key} shared={sharedBy(key)} done={close} />}
          </Opener>
        )}
        {mayChange && isActive && !key.is_owner_offboarded && (
          <Opener label={t("Rotate")} title={title} kind="quiet">
            {() => <Rotation of={key} />}
          </Opener>
        )}
        {mayChange && isActive && (
          <Confirm
            label={t("Revoke")}
            title={title}
            submit={t("Revoke the key")}
            action={() => send("DELETE", `/v1/keys/${key.id}`)}
          >
            {t("Every proxy refuses it within two seconds. This cannot be taken back.")}
          </Confirm>
        )}
      </>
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
              { title: t("Key"), value: (key) => key.name || key.id, cell: described },
              ...(isUser ? [] : [owner]),
              ...(items.some((key) => key.cap_micros !== null) ? [cap] : []),
              {
                title: t("Terms"),
                value: termsOf,
                cell: (key) => <span className="wraps">{termsOf(key) || UNKNOWN}</span>,
                minor: true,
              },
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

function isTwin(a: Row, b: Row) {
  return a.name && a.name === b.name && a.account_id === b.account_id;
}

function termsOf({ models, upstreams, rpm, tpm, max_parallel, failover, names_accounts }: Row) {
  return [
    ...(models ?? []),
    ...(upstreams ?? []),
    rpm && t("{n} requests a minute", { n: count(rpm) }),
    tpm && t("{n} tokens a minute", { n: count(tpm) }),
    max_parallel && t("{n} at once", { n: count(max_parallel) }),
    sparesOf(failover) && t("spares {spares}", { spares: sparesOf(failover) }),
    names_accounts && t("names the account to bill"),
  ]
    .filter(Boolean)
    .join(", ");
}

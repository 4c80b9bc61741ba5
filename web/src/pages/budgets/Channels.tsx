import { useState } from "react";
import { at, send, withParams } from "../../api/client";
import { usePage } from "../../api/queries";
import type { Schema } from "../../api/types";
import { Card } from "../../parts/Card";
import { Confirm, Opener } from "../../parts/Dialog";
import type { Fields } from "../../parts/Form";
import { Check, Field, Form, Pick, ShownOnce } from "../../parts/Form";
import { Loaded } from "../../parts/Loaded";
import { Table } from "../../parts/Table";
import { useOrg, useViewer } from "../../state/viewer";
import { ALERTS, deliveryProblem } from "../../text/alerts";
import { t, word } from "../../text/language";
import { count, UNKNOWN } from "../../text/numbers";
import { when } from "../../text/time";

type Row = Schema["ChannelItem"];
type Kind = keyof typeof ALERTS;

const KINDS = Object.keys(ALERTS) as Kind[];

export function Channels() {
  const [org_id, isOperator] = [useOrg(), useViewer().role === "service"];
  const { query, paging } = usePage("/v1/channels", { org_id });
  const actions = ({ id, kind, alerts }: Row) => (
    <>
      {isOperator && (
        <Opener label={t("Edit")} title={id} kind="quiet">
          {(close) => <ChannelForm id={id} kind={kind} alerts={alerts} done={close} />}
        </Opener>
      )}
      <Opener label={t("Test")} title={id} kind="quiet">
        {(close) => <Trial id={id} done={close} />}
      </Opener>
      {isOperator && (
        <Confirm
          label={t("Remove")}
          title={id}
          submit={t("Remove the channel")}
          action={() => send("DELETE", withParams(at("/v1/channels/{id}", id), { org_id }))}
        >
          {t("Alerts that wait for it are given up.")}
        </Confirm>
      )}
    </>
  );
  const stateOf = ({ problem, waiting, last_tried_at }: Row) =>
    problem
      ? `${deliveryProblem(problem)} ${t("{n} waiting", { n: count(waiting) })}`
      : last_tried_at && `${word("delivered")} · ${when(last_tried_at)}`;
  return (
    <Card
      title={t("Channels")}
      note={
        isOperator
          ? t("Where alerts go. One that fails is tried again.")
          : t("The operator sets where alerts go.")
      }
      actions={
        isOperator && (
          <Opener label={t("Add a channel")} kind="primary">
            {(close) => (
              <ChannelForm taken={query.data?.items.map((each) => each.id)} done={close} />
            )}
          </Opener>
        )
      }
    >
      <Loaded query={query}>
        {({ items }) => (
          <Table<Row>
            label={t("Channels")}
            rows={items}
            paging={paging}
            empty={t("There are none.")}
            columns={[
              { title: t("Name"), value: (row) => row.id },
              { title: t("To"), value: (row) => row.where, minor: true },
              {
                title: t("Last delivery"),
                value: stateOf,
                cell: (row) => (
                  <span className={row.problem ? "unknown" : undefined}>
                    {stateOf(row) ?? UNKNOWN}
                  </span>
                ),
              },
              { title: t("Actions"), cell: actions },
            ]}
          />
        )}
      </Loaded>
    </Card>
  );
}

function Trial({ id, done }: { id: string; done: () => void }) {
  const [org_id, kind] = [useOrg(), useState<Kind>("budget.threshold")];
  async function test() {
    const { problem } = await (
      await send("POST", at("/v1/channels/{id}/test", id), { org_id, type: kind[0] })
    ).json();
    if (problem) throw new Error(deliveryProblem(problem));
    return word("delivered");
  }
  return (
    <Form submit={t("Send a test")} action={test} done={done}>
      <Pick
        label={t("Alert")}
        state={kind}
        options={KINDS.map((each) => [each, t(ALERTS[each][0])])}
      />
    </Form>
  );
}

interface FormProps {
  /** The channel that is edited, its kind and its alerts. */
  id?: string;
  kind?: string;
  alerts?: Row["alerts"];
  taken?: string[];
  done: () => void;
}

function ChannelForm({ id: edited, kind = "apprise", alerts, taken, done }: FormProps) {
  const [org_id, way] = [useOrg(), useState(kind)];
  const [secret, setSecret] = useState<string>();
  async function save(field: Fields) {
    const [id, chosen] = [edited ?? field("id").trim(), KINDS.filter(field)];
    const address = field("address").trim() || undefined;
    if (!chosen.length) throw new Error(t("Choose at least one alert."));
    if (taken?.includes(id)) throw new Error(t("This name is in use."));
    const channel = {
      org_id,
      [way[0]]: address,
      alerts: chosen.length < KINDS.length || !address ? chosen : null,
    };
    const made = await (await send("PUT", at("/v1/channels/{id}", id), channel)).json();
    if (made.secret) setSecret(made.secret);
    else done();
  }
  if (secret) return <ShownOnce label={t("The secret that signs each alert")} value={secret} />;
  return (
    <Form submit={t(edited ? "Save" : "Add the channel")} action={save}>
      {!edited && (
        <Field label={t("Name")} name="id" required pattern="[^\/]*[^\/ ][^\/]*" maxLength={100} />
      )}
      <Pick
        label={t("Kind")}
        state={way}
        options={[
          ["apprise", t("Slack, e-mail, Teams, Feishu, DingTalk…")],
          ["webhook", t("A signed webhook")],
        ]}
      />
      <Field
        label={t("Address")}
        name="address"
        required={!edited}
        placeholder={edited && t("Leave it empty to keep the present one")}
        hint={
          way[0] === "apprise"
            ? t("As Apprise writes it: slack://…, mailtos://…, feishu://…")
            : undefined
        }
      />
      <details open={!!edited}>
        <summary>{t("Which alerts")}</summary>
        {KINDS.map((kind) => (
          <Check
            key={kind}
            name={kind}
            defaultChecked={alerts?.includes(kind) ?? true}
            label={t(ALERTS[kind][0])}
          />
        ))}
      </details>
    </Form>
  );
}

import { post } from "../../api/client";
import { useGet } from "../../api/queries";
import type { Schema } from "../../api/types";
import { Card } from "../../parts/Card";
import { Switch } from "../../parts/Choice";
import { Opener } from "../../parts/Dialog";
import { Field, type Fields, Form } from "../../parts/Form";
import { Loaded } from "../../parts/Loaded";
import { Table } from "../../parts/Table";
import { useChoice } from "../../state/location";
import { shortId, useDirectory } from "../../state/names";
import { ALL_TIME } from "../../state/range";
import { useOrg } from "../../state/viewer";
import { t } from "../../text/language";
import { AssignKey } from "./AssignKey";

type Entry = Schema["DirectoryEntry"];

const KINDS = {
  account: "People",
  key: "Keys",
  upstream: "Upstreams",
  provider: "Providers",
} as const;

export function Directory() {
  const choice = useChoice("of", KINDS, "account");
  const [kind, directory] = [choice[0], useDirectory()];
  const seen = useGet("/v1/stats/analysis", {
    org_id: useOrg(),
    ...ALL_TIME,
    by: kind,
    limit: 10_000,
  });
  /** What has a name, and what has been used but has none. */
  function rowsOf(entries: Entry[]) {
    const rows = new Map(
      entries.filter((entry) => entry.kind === kind).map((entry) => [entry.id, entry]),
    );
    for (const { [kind]: id } of seen.data?.rows ?? []) {
      if (id && !rows.has(id)) rows.set(id, { kind, id, name: "", team: "", deleted: false });
    }
    return [...rows.values()].sort((a, b) => a.id.localeCompare(b.id));
  }
  const edit = (entry: Entry) => (
    <>
      {entry.deleted && <span className="badge">{t("Deleted")}</span>}
      {kind === "key" && (
        <Opener label={t("Assign")} title={entry.name || shortId(entry.id)} kind="quiet">
          {(close) => <AssignKey id={entry.id} done={close} />}
        </Opener>
      )}
      <Opener label={t("Edit")} title={entry.name || shortId(entry.id)} kind="quiet">
        {(close) => <EntryForm entry={entry} done={close} />}
      </Opener>
    </>
  );
  return (
    <Card
      title={t("Names and teams")}
      note={t("Names are shown in place of ids. Renaming rewrites no history.")}
      actions={<Switch label={t("Kind")} choices={KINDS} state={choice} />}
    >
      <Loaded query={directory} tall>
        {(entries) => (
          <Loaded query={seen} tall>
            {() => (
              <Table<Entry>
                sortable
                csv="names"
                label={t("Names and teams")}
                rows={rowsOf(entries)}
                empty={t("They appear here with their first call.")}
                columns={[
                  {
                    title: t("Id"),
                    value: (entry) => entry.id,
                    cell: (entry) => shortId(entry.id),
                  },
                  { title: t("Name"), value: (entry) => entry.name },
                  ...(kind === "account"
                    ? [{ title: t("Team"), value: (entry: Entry) => entry.team, minor: true }]
                    : []),
                  { title: t("Actions"), cell: edit },
                ]}
              />
            )}
          </Loaded>
        )}
      </Loaded>
    </Card>
  );
}

function EntryForm({ entry: { kind, id, name, team }, done }: { entry: Entry; done: () => void }) {
  const [org_id, entries] = [useOrg(), useDirectory().data];
  const teams = [...new Set(entries?.map((entry) => entry.team))].filter(Boolean);
  const save = (field: Fields) =>
    post("/v1/directory", {
      org_id,
      entries: [
        {
          kind,
          id,
          name: field("name").trim(),
          team: kind === "account" ? field("team").trim() : undefined,
        },
      ],
    });
  return (
    <Form submit={t("Save")} action={save} done={done}>
      <Field label={t("Id")} value={id} readOnly />
      <Field label={t("Name")} name="name" defaultValue={name} maxLength={255} />
      {kind === "account" && (
        <Field
          label={t("Team")}
          name="team"
          defaultValue={team}
          maxLength={255}
          suggestions={teams.map((each) => [each, each])}
          hint={t("Statements of past months keep the team of their time.")}
        />
      )}
    </Form>
  );
}

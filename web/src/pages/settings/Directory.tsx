import { post } from "../../api/client";
import { useGet } from "../../api/queries";
import type { Schema } from "../../api/types";
import { Card } from "../../parts/Card";
import { Switch } from "../../parts/Choice";
import { Opener } from "../../parts/Dialog";
import { Check, Field, type Fields, Form } from "../../parts/Form";
import { IdField, isUsed, useKeyOwners } from "../../parts/IdField";
import { Loaded } from "../../parts/Loaded";
import { Table } from "../../parts/Table";
import { useChoice } from "../../state/location";
import { shortId, useDirectory, useFullName, useNames } from "../../state/names";
import { ALL_TIME } from "../../state/range";
import { useOrg } from "../../state/viewer";
import { t } from "../../text/language";
import { when } from "../../text/time";
import { AssignKey } from "./AssignKey";
import { Erase } from "./Erasing";
import { OffboardOrRestore } from "./Offboarding";

type Entry = Schema["DirectoryEntry"];

const KINDS = {
  account: "People",
  key: "Keys",
  upstream: "Upstreams",
  provider: "Providers",
} as const;

const NOBODY: Entry = { kind: "account", id: "", name: "", team: "", deleted: false };

const isErased = ({ kind, id, deleted }: Entry) =>
  kind === "account" && deleted && id.startsWith("erased-");

export function Directory() {
  const choice = useChoice("of", KINDS, "account");
  const [kind, directory] = [choice[0], useDirectory()];
  const seen = useGet("/v1/stats/analysis", {
    org_id: useOrg(),
    ...ALL_TIME,
    by: kind === "key" ? "key,account" : kind,
    limit: 10_000,
  });
  const [owners, nameOf] = [useKeyOwners(kind === "key" || kind === "account").data, useNames()];
  const unnamed: Entry = { ...NOBODY, kind: "org", id: useOrg() };
  const org = directory.data?.find((entry) => entry.kind === "org") ?? unnamed;
  const used = seen.data?.rows.filter(isUsed) ?? [];
  const billed = Map.groupBy(used, (row) => row.key);
  const owned = new Map(owners?.map((each) => [each.key, [each.account_id]]));
  const ownerOf = ({ id }: Entry) =>
    (owned.get(id) ?? billed.get(id)?.map((row) => row.account))
      ?.map((account) => nameOf("account", account))
      .join(", ");
  /** What has a name, and what has been used, or has a key or an owner, but has none. */
  function rowsOf(entries: Entry[]) {
    const rows = new Map(
      entries.filter((entry) => entry.kind === kind).map((entry) => [entry.id, entry]),
    );
    const owning = owners?.map(({ key, account_id }) => ({ key, account: account_id })) ?? [];
    for (const { [kind]: id } of [...used, ...owning] as Partial<Record<Entry["kind"], string>>[]) {
      if (id && !rows.has(id)) rows.set(id, { kind, id, name: "", team: "", deleted: false });
    }
    return [...rows.values()].sort((a, b) => a.id.localeCompare(b.id));
  }
  const edit = (entry: Entry) =>
    isErased(entry) ? (
      <span className="badge">{t("Erased")}</span>
    ) : (
      <>
        {entry.deleted && (
          <span className="badge">{t(kind === "account" ? "Offboarded" : "Deleted")}</span>
        )}
        {kind === "key" && (
          <Opener label={t("Assign")} title={nameOf(kind, entry.id)} kind="quiet">
            {(close) => <AssignKey id={entry.id} done={close} />}
          </Opener>
        )}
        {kind === "account" && <OffboardOrRestore person={entry} />}
        {kind === "account" && entry.deleted && <Erase id={entry.id} />}
        <Opener label={t("Edit")} title={nameOf(kind, entry.id)} kind="quiet">
          {(close) => <EntryForm entry={entry} done={close} />}
        </Opener>
      </>
    );
  return (
    <Card
      title={t("Names and teams")}
      note={t("Names are shown in place of ids. Renaming rewrites no history.")}
      actions={
        <>
          <Switch label={t("Kind")} choices={KINDS} state={choice} />
          <Opener label={t("Name the org")}>
            {(close) => <EntryForm entry={org} done={close} />}
          </Opener>
          {kind === "account" && (
            <Opener label={t("Add a person")}>
              {(close) => <EntryForm entry={NOBODY} done={close} />}
            </Opener>
          )}
        </>
      }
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
                  ...(kind === "key" ? [{ title: t("Owner"), value: ownerOf }] : []),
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

function EntryForm({
  entry: { kind, id, name, team, deleted },
  done,
}: {
  entry: Entry;
  done: () => void;
}) {
  const [org_id, entries, fullName] = [useOrg(), useDirectory().data, useFullName()];
  async function save(field: Fields) {
    if (!id && entries?.some((each) => each.kind === kind && each.id === field("id").trim()))
      throw new Error(t("Someone has this id already."));
    // A team that is sent is a move, which would undo someone else's, or one that is dated ahead.
    const isMove = field("team") !== team || !!field("since");
    await post("/v1/directory", {
      org_id,
      since: field("since") || undefined,
      entries: [
        {
          kind,
          id: id || field("id").trim(),
          deleted: field("restore") ? false : undefined,
          name: field("name") === name ? undefined : field("name").trim(),
          team: isMove ? field("team") : undefined,
        },
      ],
    });
    if (id && isMove)
      return t("The calls of {party} count under {team} from {time}.", {
        party: fullName(id),
        team: field("team") || t("(none)"),
        time: field("since") ? when(field("since"), "date") : when(Date.now(), "hour"),
      });
  }
  return (
    <Form submit={t("Save")} action={save} done={done}>
      {id ? (
        <Field label={t("Id")} value={id} readOnly />
      ) : (
        <IdField introduces of="account" label={t("Id")} name="id" required />
      )}
      <Field label={t("Name")} name="name" defaultValue={name} maxLength={255} />
      {kind === "account" && (
        <IdField
          of="team"
          label={t("Team")}
          name="team"
          initial={team ? [team] : []}
          hint={t("A call counts under the team that its person had at the time.")}
        />
      )}
      {kind === "account" && id && (
        <Field
          type="date"
          label={t("In this team since")}
          name="since"
          hint={t("Left empty, a move takes effect now. Closed months keep their teams.")}
        />
      )}
      {deleted && kind !== "account" && (
        <Check name="restore" label={t("No longer mark it as deleted")} />
      )}
    </Form>
  );
}

import { useGet } from "../../api/queries";
import type { Schema } from "../../api/types";
import { Card } from "../../parts/Card";
import { countColumn, spendColumn, timeColumn } from "../../parts/columns";
import { Loaded } from "../../parts/Loaded";
import { Page } from "../../parts/Page";
import { Table } from "../../parts/Table";
import { linkTo } from "../../state/location";
import { useNames } from "../../state/names";
import { useSelection, useViewer } from "../../state/viewer";
import { t } from "../../text/language";
import { Session } from "./Session";

type Row = Schema["SessionRow"];

export function Sessions() {
  return (
    <Page title={t("Sessions")}>
      <SessionView />
    </Page>
  );
}

/** One session if the filters name just one, and otherwise the costliest. */
export function SessionView() {
  const [id, ...others] = useSelection().filters.session ?? [];
  return id && !others.length ? <Session id={id} /> : <Costliest />;
}

function Costliest() {
  const query = useGet("/ui/sessions", useSelection().selection);
  const [nameOf, isUser] = [useNames(query.data?.names), useViewer().role === "user"];
  if (isUser && query.data?.rows.length === 0) return null;
  return (
    <Card
      title={t("The costliest sessions")}
      note={t("Only their calls in this range count here.")}
    >
      <Loaded query={query} tall>
        {({ rows }) => (
          <Table<Row>
            sortable={!isUser}
            csv="sessions"
            label={t("Sessions")}
            rows={rows.slice(0, isUser ? 10 : undefined)}
            link={(row) => linkTo({ session: row.session, sort: undefined })}
            empty={t(
              "No call here names a session. Claude Code and Codex do so by themselves. Other programs can send the header X-Meterbook-Session.",
            )}
            columns={[
              { title: t("Session"), value: (row) => row.session },
              ...(isUser
                ? []
                : [{ title: t("Person"), value: (row: Row) => nameOf("account", row.account) }]),
              { title: t("Client"), value: (row) => row.client, minor: true },
              { title: t("Project"), value: (row) => row.project, minor: true },
              timeColumn(t("Began"), (row) => row.first_at, true),
              countColumn(
                t("Minutes"),
                (row) => Math.ceil((Date.parse(row.last_at) - Date.parse(row.first_at)) / 60_000),
                true,
              ),
              countColumn(t("Requests"), (row) => row.requests, true),
              spendColumn(),
            ]}
          />
        )}
      </Loaded>
    </Card>
  );
}

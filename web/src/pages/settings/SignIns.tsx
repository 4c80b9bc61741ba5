import { send } from "../../api/client";
import { usePage } from "../../api/queries";
import type { Schema } from "../../api/types";
import { Card } from "../../parts/Card";
import { timeColumn } from "../../parts/columns";
import { Confirm } from "../../parts/Dialog";
import { Loaded } from "../../parts/Loaded";
import { Table } from "../../parts/Table";
import { useNames } from "../../state/names";
import { useOrg } from "../../state/viewer";
import { t, word } from "../../text/language";

type Row = Schema["SignInItem"];

export function SignIns() {
  const nameOf = useNames();
  const { query, paging } = usePage("/v1/sign-ins", { org_id: useOrg() });
  const who = (row: Row) => (row.account_id ? nameOf("account", row.account_id) : word(row.role));
  const end = (row: Row) => (
    <Confirm
      label={t("End")}
      title={who(row)}
      submit={t("End the sign-in")}
      action={() => send("DELETE", `/v1/sign-ins/${row.id}`)}
    >
      {t("They are signed out at once. A token or a key that they hold still works.")}
    </Confirm>
  );
  return (
    <Card
      title={t("Sign-ins")}
      note={t("Each ends by itself after 7 days, or a company sign-in after an hour.")}
    >
      <Loaded query={query}>
        {({ items }) => (
          <Table<Row>
            sortable
            label={t("Sign-ins")}
            rows={items}
            paging={paging}
            empty={t("There are none.")}
            columns={[
              { title: t("Who"), value: who },
              {
                title: t("Role"),
                value: (row) => [word(row.role), row.team].filter(Boolean).join(" · "),
                minor: true,
              },
              { title: t("Label"), value: (row) => row.label },
              { title: t("Signed in with"), minor: true, value: (row) => word(row.by) },
              timeColumn(t("Began"), (row) => row.began_at),
              { title: t("Actions"), cell: end },
            ]}
          />
        )}
      </Loaded>
    </Card>
  );
}

import { toJson } from "../../api/client";
import { usePage } from "../../api/queries";
import type { Schema } from "../../api/types";
import { Card } from "../../parts/Card";
import { countColumn } from "../../parts/columns";
import { Opener } from "../../parts/Dialog";
import { Loaded } from "../../parts/Loaded";
import { Table } from "../../parts/Table";
import { useOrg } from "../../state/viewer";
import { t } from "../../text/language";

type Conflict = Schema["ConflictingCopy"];

export function Conflicts() {
  const { query, paging } = usePage("/ui/conflicts", { org_id: useOrg(), limit: 10 });
  return (
    <Card
      title={t("Conflicts")}
      note={t("Events sent again with other figures. The first copy stands.")}
    >
      <Loaded query={query}>
        {({ items }) => (
          <Table<Conflict>
            label={t("Conflicts")}
            rows={items}
            paging={paging}
            empty={t("There are none.")}
            columns={[
              { title: t("Event"), value: (row) => row.event_id },
              countColumn(t("Copies"), (row) => row.copies),
              {
                title: t("Actions"),
                cell: (row) => (
                  <Opener readOnly label={t("Compare")} title={row.event_id} kind="quiet">
                    {() => <Differences of={row} />}
                  </Opener>
                ),
              },
            ]}
          />
        )}
      </Loaded>
    </Card>
  );
}

function Differences({ of }: { of: Conflict }) {
  const fieldsOf = (event: unknown) =>
    new Map(Object.entries(event ?? {}).map(([name, value]) => [name, toJson(value)]));
  const [stored, copy] = [fieldsOf(of.stored), fieldsOf(of.copy)];
  const names = [...new Set([...stored.keys(), ...copy.keys()])];
  return (
    <Table<string>
      label={t("Conflicts")}
      rows={names.filter((name) => stored.get(name) !== copy.get(name))}
      columns={[
        { title: t("Field"), value: (name) => name },
        { title: t("Counted"), value: (name) => stored.get(name) },
        { title: t("Sent later"), value: (name) => copy.get(name) },
      ]}
    />
  );
}

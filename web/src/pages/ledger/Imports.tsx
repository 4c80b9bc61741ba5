import { usePage } from "../../api/queries";
import type { Schema } from "../../api/types";
import { Card } from "../../parts/Card";
import { countColumn, timeColumn } from "../../parts/columns";
import { Opener } from "../../parts/Dialog";
import { Loaded } from "../../parts/Loaded";
import { Previewed, spendOf, sumOf } from "../../parts/Previewed";
import { Table } from "../../parts/Table";
import { useOrg } from "../../state/viewer";
import { t, word } from "../../text/language";
import { when } from "../../text/time";

type Item = Schema["ImportItem"];

export function Imports() {
  const { query, paging } = usePage("/v1/imports", { org_id: useOrg() });
  const days = ({ first_at, last_at }: Item) =>
    first_at && `${when(first_at, "date")} – ${when(last_at, "date")}`;
  return (
    <Card
      title={t("Imports")}
      note={t("Undoing one takes its calls out of every total, by corrections.")}
    >
      <Loaded query={query} tall>
        {({ items }) => (
          <Table<Item>
            label={t("Imports")}
            rows={items}
            paging={paging}
            empty={t("Nothing has been imported. To begin, run: meterbook import")}
            columns={[
              { title: t("File"), value: (row) => `${row.name || row.id} ${row.options}` },
              timeColumn(t("Imported"), (row) => row.began_at, true),
              { title: t("Calls made"), value: days, minor: true },
              countColumn(t("New rows"), (row) => row.added),
              countColumn(t("Already there"), (row) => row.repeated, true),
              { title: t("State"), value: (row) => word(row.state), minor: true },
              {
                title: t("Actions"),
                cell: (row) =>
                  row.state !== "undone" && (
                    <Opener label={t("Undo")} title={row.name || row.id} kind="quiet">
                      {(close) => <Undoing of={row} done={close} />}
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

function Undoing({ of: { id, org_id }, done }: { of: Item; done: () => void }) {
  return (
    <Previewed
      path="/v1/imports/{import_id}/undo"
      id={id}
      body={{ org_id }}
      submit={t("Undo this import")}
      done={done}
      effect={(parts) => ({
        micros: spendOf(parts),
        facts: [
          [t("Calls taken out"), sumOf(parts, "removed")],
          [t("Back to earlier figures"), sumOf(parts, "reverted")],
          [t("Kept by another import"), sumOf(parts, "kept")],
          [t("Counted again from another source"), sumOf(parts, "restored")],
        ],
      })}
    />
  );
}

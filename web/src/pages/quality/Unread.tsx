import type { Schema } from "../../api/types";
import { Card } from "../../parts/Card";
import { countColumn, timeColumn } from "../../parts/columns";
import { Table } from "../../parts/Table";
import { useDiagnostics } from "../../state/diagnostics";
import { t, word } from "../../text/language";

export function Unread() {
  const rows = useDiagnostics().data?.unread;
  if (!rows?.length) return null;
  return (
    <Card
      title={t("Seen and not understood")}
      note={t("If a provider bills for one of these, that cost is in no total.")}
    >
      <Table<Schema["UnreadItem"]>
        label={t("Seen and not understood")}
        rows={rows}
        columns={[
          { title: t("Field"), value: (row) => row.name },
          { title: t("Kind"), value: (row) => word(row.kind), minor: true },
          timeColumn(t("Last seen"), (row) => row.last_seen_at, true),
          countColumn(t("Count"), (row) => row.count),
        ]}
      />
    </Card>
  );
}

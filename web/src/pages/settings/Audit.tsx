import { toJson } from "../../api/client";
import { usePage } from "../../api/queries";
import type { Schema } from "../../api/types";
import { Card } from "../../parts/Card";
import { timeColumn } from "../../parts/columns";
import { Opener } from "../../parts/Dialog";
import { Loaded } from "../../parts/Loaded";
import { Table } from "../../parts/Table";
import { useNames } from "../../state/names";
import { useOrg } from "../../state/viewer";
import type { Text } from "../../text/language";
import { t, word } from "../../text/language";
import { money } from "../../text/money";

type Row = Schema["AuditItem"];

const ACTIONS = new Map<string, Text>(
  Object.entries({
    "account.erase": "Erased a person",
    "account.move": "Moved a person to another team",
    "account.offboard": "Offboarded a person",
    "account.restore": "Restored a person",
    "budget.remove": "Removed a budget",
    "markup.set": "Set a markup",
    "markup.remove": "Removed a markup",
    "ledger.replace": "Replaced imported calls",
    "budget.set": "Set a budget",
    "channel.remove": "Removed a channel",
    "channel.set": "Set a channel",
    "fixed_cost.remove": "Removed a fixed cost",
    "fixed_cost.set": "Set a fixed cost",
    "hold.release": "Released a hold",
    "key.assign": "Assigned a key",
    "key.create": "Issued a key",
    "key.edit": "Edited a key",
    "key.revoke": "Revoked a key",
    "key.rotate": "Rotated a key",
    "ledger.adjustment": "Adjusted a balance",
    "ledger.close": "Closed a month",
    "ledger.refund": "Refunded a call",
    "ledger.rejudge": "Judged reviews again",
    "ledger.reprice": "Repriced calls",
    "ledger.resolve": "Resolved a review",
    "ledger.set_back": "Set the booking time back",
    "ledger.settle": "Settled unpriced calls",
    "ledger.topup": "Topped up a balance",
    "ledger.undo": "Undid an import",
    "price.add": "Added a price",
    "price.terms": "Changed the catalogue's terms",
    "price.update": "Updated the catalogue",
    "sign_in.end": "Ended a sign-in",
    "token.create": "Made a token",
    "token.revoke": "Revoked a token",
  } as const),
);

export function Audit() {
  const nameOf = useNames();
  const { query, paging } = usePage("/v1/audit", { org_id: useOrg() });
  const subjectOf = ({ action, subject, details }: Row) => {
    const amount = [details.amount_micros, details.limit_micros, details.held_micros].find(
      (each) => typeof each === "bigint",
    );
    return [
      !subject || /^(budget|channel|fixed_cost|markup)\./.test(action)
        ? subject
        : nameOf(action.startsWith("key.") ? "key" : "account", subject),
      action === "account.move" &&
        [details.from, details.to].map((team) => nameOf("team", String(team))).join(" → "),
      action === "markup.set" && `× ${details.multiplier}`,
      typeof details.account_id === "string" &&
        details.account_id &&
        nameOf("account", details.account_id),
      amount !== undefined && money(amount),
    ]
      .filter(Boolean)
      .join(" · ");
  };
  const didOf = ({ action }: Row) => t(ACTIONS.get(action) ?? "Other");
  const details = (row: Row) => (
    <Opener readOnly label={t("More")} title={didOf(row)} kind="quiet">
      {() => <pre>{toJson(row, 2)}</pre>}
    </Opener>
  );
  return (
    <Card
      title={t("Audit trail")}
      note={t("Who changed a key, a budget, a price, a token, a channel or the ledger.")}
    >
      <Loaded query={query} tall>
        {({ items }) => (
          <Table<Row>
            label={t("Audit trail")}
            rows={items}
            paging={paging}
            empty={t("There are none.")}
            columns={[
              timeColumn(t("Time"), (row) => row.at),
              { title: t("Who"), value: (row) => actorOf(row.actor), minor: true },
              { title: t("Did"), value: didOf },
              { title: t("To"), value: subjectOf },
              { title: t("Actions"), cell: details },
            ]}
          />
        )}
      </Loaded>
    </Card>
  );
}

function actorOf(actor: string) {
  if (actor === "the command line") return t("The command line");
  if (actor === "the service token") return t("The service token");
  const [, role] = /^a link for the role (\w+)$/.exec(actor) ?? [];
  return role ? `${word("link")} · ${word(role)}` : actor;
}

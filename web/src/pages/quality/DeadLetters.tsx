import { post } from "../../api/client";
import { usePage } from "../../api/queries";
import type { Schema } from "../../api/types";
import { Card, Facts } from "../../parts/Card";
import { Opener } from "../../parts/Dialog";
import { type Fields, Form } from "../../parts/Form";
import { Details, Loaded } from "../../parts/Loaded";
import { Table } from "../../parts/Table";
import { useOrg } from "../../state/viewer";
import { type Text, t } from "../../text/language";
import { count } from "../../text/numbers";
import { when } from "../../text/time";

type Letter = Schema["DeadLetter"];

const REASONS = new Map<string, Text>([
  ["FUTURE_EVENT", "It is dated more than a day ahead."],
  ["CONTENT_HASH_MISMATCH", "Its content does not match its hash."],
  ["PROJECTION_FAILED", "Booking it failed each time that it was tried."],
]);

function reasonOf({ error_code, error_message }: Letter) {
  const reason = REASONS.get(error_code);
  return reason ? t(reason) : error_message;
}

export function DeadLetters() {
  const { query, paging } = usePage("/v1/dead-letters", { org_id: useOrg(), limit: 10 });
  const opener = (label: string, letter?: Letter) => (
    <Opener label={label} kind="quiet">
      {(close) => <Replay of={letter} done={close} />}
    </Opener>
  );
  return (
    <Card
      title={t("Dead letters")}
      note={t("Events that are stored, but could not be counted.")}
      actions={(query.data?.items.length ?? 0) > 1 && opener(t("Replay all"))}
    >
      <Loaded query={query}>
        {({ items }) => (
          <Table<Letter>
            label={t("Dead letters")}
            rows={items}
            paging={paging}
            empty={t("There are none.")}
            columns={[
              { title: t("Event"), value: (row) => row.event_id },
              { title: t("Reason"), value: reasonOf, minor: true },
              { title: t("Actions"), cell: (row) => opener(t("Replay"), row) },
            ]}
          />
        )}
      </Loaded>
    </Card>
  );
}

function Replay({ of, done }: { of?: Letter; done: () => void }) {
  const org_id = useOrg();
  async function replay(field: Fields) {
    const body = { org_id, event_id: of?.event_id, force: !!field("force") };
    const { still_dead } = await post("/v1/dead-letters/replay", body);
    if (still_dead) {
      throw new Error(
        t("{n} not replayed: the date is ahead, or the hash is wrong.", { n: count(still_dead) }),
      );
    }
  }
  return (
    <Form submit={t("Replay")} action={replay} done={done}>
      {of && (
        <Facts
          facts={[
            [t("Event"), of.event_id],
            [t("Time"), when(of.event_time, "full")],
            [t("Reason"), reasonOf(of)],
          ]}
        />
      )}
      {of && <Details of={of.error_message} />}
      <label className="inline">
        <input type="checkbox" name="force" />
        {t("Even if it is dated ahead, or its hash is wrong")}
      </label>
    </Form>
  );
}

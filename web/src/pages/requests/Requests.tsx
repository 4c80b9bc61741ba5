import { useGet, usePage } from "../../api/queries";
import { Card } from "../../parts/Card";
import { Caveats } from "../../parts/Caveats";
import { Select } from "../../parts/Choice";
import { Export } from "../../parts/Export";
import { Empty, Loaded } from "../../parts/Loaded";
import { Spend } from "../../parts/Money";
import { Page } from "../../parts/Page";
import { go, linkTo, useChoice, useLocation } from "../../state/location";
import { useTotals } from "../../state/periods";
import { useOrg, useSelection } from "../../state/viewer";
import { t, word } from "../../text/language";
import { count } from "../../text/numbers";
import { RequestTable } from "./RequestTable";

const ONLY = {
  all: "All",
  unpriced: "Unpriced",
  approximate: "Approximate",
  unmeasured: "Not measured",
} as const;

const ORDERS = {
  time: "Newest first",
  amount: "Costliest first",
  latency: "Slowest first",
} as const;
const MATCHES = { request: "How the request ended", execution: "Any of its attempts" } as const;

export function Requests() {
  const [{ selection, filters }, org_id, id] = [
    useSelection(),
    useOrg(),
    useLocation().params.get("id"),
  ];
  const [only, order, match] = [
    useChoice("only", ONLY, "all"),
    useChoice("order", ORDERS, "time"),
    useChoice("match", MATCHES, "request"),
  ];
  const flaw = only[0] === "all" ? undefined : only[0];
  const params = id
    ? { org_id, id }
    : { ...selection, only: flaw, match: flaw ? "request" : match[0] };
  const { query, paging } = usePage("/v1/stats/events", { ...params, sort: order[0] });
  const hasFilters = !!Object.keys(filters).length;
  return (
    <Page title={t("Requests")} obeys={id ? "neither" : "both"}>
      <Card
        title={id ? t("With this id, at any time") : t(ORDERS[order[0]])}
        actions={
          <>
            <Search key={id} id={id ?? ""} />
            {!id && <Select label={t("Show")} choices={ONLY} state={only} />}
            {!id && <Select label={t("Order")} choices={ORDERS} state={order} />}
            {!id && !flaw && hasFilters && (
              <Select label={t("Filter on")} choices={MATCHES} state={match} />
            )}
            <Export path="/v1/exports/requests" params={params} />
          </>
        }
      >
        {!id && <Total flaw={flaw} match={hasFilters ? match[0] : undefined} />}
        <Loaded query={query} tall>
          {({ items }) =>
            id && !items.length ? (
              <SetAside id={id} />
            ) : (
              <RequestTable rows={items} paging={paging} />
            )
          }
        </Loaded>
      </Card>
    </Page>
  );
}

/** A call that is held or dismissed is in no list of requests. */
function SetAside({ id }: { id: string }) {
  const query = useGet(
    "/ui/explanation",
    { org_id: useOrg(), event_id: id },
    { refetchInterval: false },
  );
  const why = query.data?.executions[0]?.excluded_as;
  return (
    <Empty>
      {t("No request in the totals has this id.")}{" "}
      {why && (
        <button type="button" onClick={() => go(linkTo({ event: id }))}>
          {t("Open the call ({why})", { why: word(why) })}
        </button>
      )}
    </Empty>
  );
}

function Search({ id }: { id: string }) {
  return (
    <form action={(given) => go(linkTo({ id: String(given.get("id")).trim() || undefined }))}>
      <input
        type="search"
        name="id"
        defaultValue={id}
        maxLength={255}
        aria-label={t("Find by id")}
        placeholder={t("Find by id")}
      />
    </form>
  );
}

interface TotalProps {
  flaw?: "unpriced" | "approximate" | "unmeasured";
  match?: keyof typeof MATCHES;
}

/** Under a filter, requests count by how they ended, and money and attempts by themselves. */
function Total({ flaw, match }: TotalProps) {
  const query = useTotals(useSelection().selection);
  const showsSpend = !flaw && match !== "request";
  return (
    <Loaded query={query}>
      {({ totals }) => (
        <>
          <p className="total">
            {showsSpend && (
              <strong>
                <Spend of={totals} bare />
              </strong>
            )}
            {(flaw || match !== "execution") && (
              <span>{t("{n} requests", { n: count(totals[flaw ?? "requests"]) })}</span>
            )}
            {showsSpend && (
              <span className="muted">{t("{n} attempts", { n: count(totals.executions) })}</span>
            )}
          </p>
          {showsSpend && <Caveats totals={totals} />}
        </>
      )}
    </Loaded>
  );
}

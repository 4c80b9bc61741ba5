import { usePage } from "../../api/queries";
import { Card } from "../../parts/Card";
import { Switch } from "../../parts/Choice";
import { Export } from "../../parts/Export";
import { Loaded } from "../../parts/Loaded";
import { Page } from "../../parts/Page";
import { useChoice } from "../../state/location";
import { useSelection } from "../../state/viewer";
import { t } from "../../text/language";
import { RequestTable } from "./RequestTable";

const ONLY = {
  all: "All",
  unpriced: "Unpriced",
  approximate: "Approximate",
  unmeasured: "Not measured",
} as const;

export function Requests() {
  const only = useChoice("only", ONLY, "all");
  const params = { ...useSelection().selection, only: only[0] === "all" ? undefined : only[0] };
  const { query, paging } = usePage("/v1/stats/events", params);
  return (
    <Page title={t("Requests")}>
      <Card
        title={t("Newest first")}
        actions={
          <>
            <Switch label={t("Show")} choices={ONLY} state={only} />
            <Export path="/v1/exports/requests" params={params} />
          </>
        }
      >
        <Loaded query={query} tall>
          {({ items }) => <RequestTable rows={items} paging={paging} />}
        </Loaded>
      </Card>
    </Page>
  );
}

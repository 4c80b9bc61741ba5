import { Switch } from "../../parts/Choice";
import { Page } from "../../parts/Page";
import { useChoice } from "../../state/location";
import { useViewer } from "../../state/viewer";
import { t } from "../../text/language";
import { Alerts } from "./Alerts";
import { Holds } from "./Holds";
import { Keys } from "./Keys";
import { Limits } from "./Limits";

const OF_A_TEAM = { budgets: "Budgets", keys: "Issued keys" } as const;
const TABS = { ...OF_A_TEAM, alerts: "Alerts" } as const;

function LimitsAndHolds() {
  return (
    <>
      <Limits />
      <Holds />
    </>
  );
}

export function Budgets() {
  const tabs = (useViewer().team ? OF_A_TEAM : TABS) as typeof TABS;
  const tab = useChoice("tab", tabs, "budgets");
  const View = { budgets: LimitsAndHolds, keys: Keys, alerts: Alerts }[tab[0]];
  return (
    <Page
      title={t("Budgets")}
      obeys="neither"
      tabs={<Switch tabs label={t("View")} choices={tabs} state={tab} />}
    >
      <View />
    </Page>
  );
}

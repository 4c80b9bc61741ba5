import { Switch } from "../../parts/Choice";
import { Page } from "../../parts/Page";
import { useChoice } from "../../state/location";
import { t } from "../../text/language";
import { Activity } from "./Activity";
import { Breakdown } from "./Breakdown";
import { Rankings } from "./Rankings";

const TABS = { breakdown: "Breakdown", rankings: "Rankings", activity: "Activity" } as const;

export function Explore() {
  const tab = useChoice("tab", TABS, "breakdown");
  const View = { breakdown: Breakdown, rankings: Rankings, activity: Activity }[tab[0]];
  return (
    <Page title={t("Explore")} tabs={<Switch tabs label={t("View")} choices={TABS} state={tab} />}>
      <View />
    </Page>
  );
}

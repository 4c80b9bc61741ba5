import { Switch } from "../../parts/Choice";
import { Page } from "../../parts/Page";
import { useChoice } from "../../state/location";
import { useViewer } from "../../state/viewer";
import { t } from "../../text/language";
import { Directory } from "./Directory";
import { Prices } from "./Prices";
import { Tokens } from "./Tokens";

const TABS = { names: "Names and teams", tokens: "Access tokens", prices: "Prices" } as const;

export function Settings() {
  const { prices: _, ...ofOneOrg } = TABS;
  const tabs = (useViewer().role === "service" ? TABS : ofOneOrg) as typeof TABS;
  const tab = useChoice("tab", tabs, "names");
  const View = { names: Directory, tokens: Tokens, prices: Prices }[tab[0]];
  return (
    <Page
      title={t("Settings")}
      obeys="neither"
      tabs={<Switch tabs label={t("View")} choices={tabs} state={tab} />}
    >
      <View />
    </Page>
  );
}

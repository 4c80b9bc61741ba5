import { Switch } from "../../parts/Choice";
import { Page } from "../../parts/Page";
import { useChoice } from "../../state/location";
import { useIsIdle, useViewer } from "../../state/viewer";
import { t } from "../../text/language";
import { Audit } from "./Audit";
import { Directory } from "./Directory";
import { Markups } from "./Markups";
import { Prices } from "./Prices";
import { SignIns } from "./SignIns";
import { Tokens } from "./Tokens";

const READ = { names: "Names and teams", markups: "Markups", audit: "Audit trail" } as const;
const OF_ONE_ORG = { ...READ, tokens: "Access tokens", "sign-ins": "Sign-ins" } as const;
const TABS = { ...OF_ONE_ORG, prices: "Prices" } as const;

export function Settings() {
  const [{ role }, { markups: _, ...calm }] = [useViewer(), READ];
  const read = useIsIdle("/v1/markups") ? calm : READ;
  const tabs = (role === "service" ? TABS : role === "admin" ? OF_ONE_ORG : read) as typeof TABS;
  const tab = useChoice("tab", tabs, "names");
  const View = {
    names: Directory,
    markups: Markups,
    audit: Audit,
    tokens: Tokens,
    "sign-ins": SignIns,
    prices: Prices,
  }[tab[0]];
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

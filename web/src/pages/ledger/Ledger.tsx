import { Switch } from "../../parts/Choice";
import { Page } from "../../parts/Page";
import { useChoice } from "../../state/location";
import { useIsIdle, useViewer } from "../../state/viewer";
import { t } from "../../text/language";
import { Balances } from "./Balances";
import { Bills } from "./Bills";
import { Entries } from "./Entries";
import { FixedCosts } from "./FixedCosts";
import { Imports } from "./Imports";
import { Statement } from "./Statement";

const OF_A_TEAM = { balances: "Balances", entries: "Entries", statement: "Statements" } as const;
const TABS = {
  ...OF_A_TEAM,
  fixed: "Fixed costs",
  bills: "Bills",
  imports: "Imports",
} as const;

export function Ledger() {
  const [{ team }, { fixed: _, ...calm }] = [useViewer(), TABS];
  const isIdle = useIsIdle("/v1/fixed-costs");
  const tabs = (team ? OF_A_TEAM : isIdle ? calm : TABS) as typeof TABS;
  const tab = useChoice("tab", tabs, "balances");
  const View = {
    balances: Balances,
    entries: Entries,
    statement: Statement,
    fixed: FixedCosts,
    bills: Bills,
    imports: Imports,
  }[tab[0]];
  return (
    <Page
      title={t("Ledger")}
      obeys={tab[0] === "entries" ? "both" : "neither"}
      tabs={<Switch tabs label={t("View")} choices={tabs} state={tab} />}
    >
      <View />
    </Page>
  );
}

import { Switch } from "../../parts/Choice";
import { Page } from "../../parts/Page";
import { useChoice } from "../../state/location";
import { t } from "../../text/language";
import { Balances } from "./Balances";
import { Bills } from "./Bills";
import { Entries } from "./Entries";
import { Imports } from "./Imports";
import { Statement } from "./Statement";

const TABS = {
  balances: "Balances",
  entries: "Entries",
  statement: "Statements",
  bills: "Bills",
  imports: "Imports",
} as const;

export function Ledger() {
  const tab = useChoice("tab", TABS, "balances");
  const View = {
    balances: Balances,
    entries: Entries,
    statement: Statement,
    bills: Bills,
    imports: Imports,
  }[tab[0]];
  return (
    <Page
      title={t("Ledger")}
      obeys={tab[0] === "entries" ? "both" : "neither"}
      tabs={<Switch tabs label={t("View")} choices={TABS} state={tab} />}
    >
      <View />
    </Page>
  );
}

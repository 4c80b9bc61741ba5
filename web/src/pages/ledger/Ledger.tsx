import { Switch } from "../../parts/Choice";
import { Page } from "../../parts/Page";
import { useChoice } from "../../state/location";
import { t } from "../../text/language";
import { Balances } from "./Balances";
import { Entries } from "./Entries";
import { Statement } from "./Statement";

const TABS = { balances: "Balances", entries: "Entries", statement: "Statements" } as const;

export function Ledger() {
  const tab = useChoice("tab", TABS, "balances");
  const View = { balances: Balances, entries: Entries, statement: Statement }[tab[0]];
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

import { useQuery } from "@tanstack/react-query";
import { useState } from "react";
import { postAll } from "../../api/client";
import { useGet } from "../../api/queries";
import type { Schema } from "../../api/types";
import { Card, Facts } from "../../parts/Card";
import { linkedColumn } from "../../parts/columns";
import { Dialog, Opener } from "../../parts/Dialog";
import { Form } from "../../parts/Form";
import { Loaded } from "../../parts/Loaded";
import { Money } from "../../parts/Money";
import { Table } from "../../parts/Table";
import { freshLinkTo } from "../../state/location";
import { useNames } from "../../state/names";
import { ALL_TIME } from "../../state/range";
import { useOrg, useViewer } from "../../state/viewer";
import { t } from "../../text/language";
import { count } from "../../text/numbers";
import { PriceForm } from "../settings/PriceForm";
import { UpdateCatalogue } from "../settings/UpdateCatalogue";

export function Unpriced() {
  const [mayPrice, nameOf] = [useViewer().role === "service", useNames()];
  const [open, setOpen] = useState<{ model: string; step: "price" | "settle" }>();
  const params = { org_id: useOrg(), ...ALL_TIME, by: "model", sort: "unpriced", limit: 1000 };
  const query = useGet("/v1/stats/analysis", params);
  const actions = ({ model = "" }: Schema["AnalysisRow"]) => (
    <>
      {mayPrice && model && (
        <button type="button" className="quiet" onClick={() => setOpen({ model, step: "price" })}>
          {t("Set a price")}
        </button>
      )}
      <Opener label={t("Settle")} title={nameOf("model", model)} kind="quiet">
        {(close) => <Settlement model={model} done={close} />}
      </Opener>
    </>
  );
  return (
    <Card
      title={t("Unpriced models")}
      actions={mayPrice && <UpdateCatalogue />}
      note={
        mayPrice
          ? t("Their cost is in no total until they have a price and are settled.")
          : t("The operator sets prices. Once there is one, you can settle.")
      }
    >
      <Loaded query={query}>
        {({ rows }) => (
          <Table<Schema["AnalysisRow"]>
            label={t("Unpriced models")}
            rows={rows.filter((row) => row.unpriced)}
            empty={t("Every measured call has a price.")}
            columns={[
              { title: t("Model"), value: (row) => nameOf("model", row.model) },
              linkedColumn(
                t("Requests"),
                (row) => row.unpriced,
                ({ model }) => freshLinkTo("requests", { model, only: "unpriced", ...ALL_TIME }),
              ),
              { title: t("Actions"), cell: actions },
            ]}
          />
        )}
      </Loaded>
      {open && (
        <Dialog title={nameOf("model", open.model)} close={() => setOpen(undefined)}>
          {open.step === "price" ? (
            <PriceForm
              model={open.model}
              submit={t("Save and preview")}
              done={() => setOpen({ ...open, step: "settle" })}
            />
          ) : (
            <Settlement model={open.model} done={() => setOpen(undefined)} />
          )}
        </Dialog>
      )}
    </Card>
  );
}

async function settle(org_id: string, model: string, commit: boolean) {
  const total = { executions: 0, without_price: 0, micros: 0n };
  for (const part of await postAll("/v1/ledger/settle", { org_id, model, commit })) {
    total.executions += part.executions;
    total.without_price += part.without_price;
    total.micros += part.spend_delta_micros;
  }
  return total;
}

function Settlement({ model, done }: { model: string; done: () => void }) {
  const org_id = useOrg();
  const preview = useQuery({
    queryKey: ["settlement", org_id, model],
    queryFn: () => settle(org_id, model, false),
    gcTime: 0,
  });
  return (
    <Loaded query={preview}>
      {({ executions, without_price, micros }) =>
        executions ? (
          <Form submit={t("Settle now")} action={() => settle(org_id, model, true)} done={done}>
            <p className="muted">
              {t(
                "This is a preview. Settling books these amounts today, for the days of the calls.",
              )}
            </p>
            <Facts
              facts={[
                [t("Attempts"), count(executions)],
                [t("Spend"), <Money key="spend" micros={micros} exact />],
                [t("Still unpriced"), count(without_price)],
              ]}
            />
          </Form>
        ) : (
          <p className="empty">{t("No price covers the time of these calls yet.")}</p>
        )
      }
    </Loaded>
  );
}

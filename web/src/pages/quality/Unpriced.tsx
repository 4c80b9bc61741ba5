import { useState } from "react";
import { useGet } from "../../api/queries";
import type { Schema } from "../../api/types";
import { Card } from "../../parts/Card";
import { linkedColumn } from "../../parts/columns";
import { Opener } from "../../parts/Dialog";
import { Loaded } from "../../parts/Loaded";
import { Previewed } from "../../parts/Previewed";
import { Table } from "../../parts/Table";
import { freshLinkTo } from "../../state/location";
import { useNames } from "../../state/names";
import { ALL_TIME } from "../../state/range";
import { useOrg, useViewer } from "../../state/viewer";
import { t } from "../../text/language";
import { PriceForm } from "../settings/PriceForm";
import { pricingEffect } from "../settings/Repricing";
import { UpdateCatalogue } from "../settings/UpdateCatalogue";

export function Unpriced() {
  const [mayPrice, nameOf] = [useViewer().role === "service", useNames()];
  const params = { org_id: useOrg(), ...ALL_TIME, by: "model", sort: "unpriced", limit: 1000 };
  const query = useGet("/v1/stats/analysis", params);
  const actions = ({ model = "" }: Schema["AnalysisRow"]) => (
    <>
      {mayPrice && model && (
        <Opener label={t("Set a price")} title={model} kind="quiet">
          {(close) => <Settlement needsPrice model={model} done={close} />}
        </Opener>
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
    </Card>
  );
}

function Settlement({
  model,
  needsPrice,
  done,
}: {
  model: string;
  needsPrice?: boolean;
  done: () => void;
}) {
  const [org_id, [price, setPrice]] = [useOrg(), useState<Schema["Price"]>()];
  if (needsPrice && !price)
    return <PriceForm readOnly model={model} submit={t("Preview")} action={setPrice} />;
  return (
    <Previewed
      path="/v1/ledger/settle"
      body={{ org_id, model }}
      price={price}
      submit={t(price ? "Save and settle" : "Settle now")}
      done={done}
      effect={pricingEffect}
    />
  );
}

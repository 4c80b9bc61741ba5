import { useState } from "react";
import { post } from "../../api/client";
import type { Schema } from "../../api/types";
import { Opener } from "../../parts/Dialog";
import { Form } from "../../parts/Form";
import { t } from "../../text/language";
import { count } from "../../text/numbers";

export function UpdateCatalogue() {
  return <Opener label={t("Update prices")}>{() => <Update />}</Opener>;
}

function Update() {
  const [result, setResult] = useState<Schema["CatalogueUpdate"]>();
  const update = async () => setResult(await post("/v1/prices/update", undefined as never));
  if (!result)
    return (
      <Form submit={t("Fetch the catalogue")} action={update}>
        <p className="muted">
          {t("The server fetches the latest catalogue. Nothing that is booked changes.")}
        </p>
      </Form>
    );
  return (
    <div className="form" role="status">
      <p>
        {result.changed
          ? t("Stored, with {n} new models. Their earlier calls can now be settled.", {
              n: count(result.new_model_count),
            })
          : t("The catalogue in use is the latest.")}
      </p>
      <p className="muted">{result.new_models.join(", ")}</p>
    </div>
  );
}

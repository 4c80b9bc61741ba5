import { useState } from "react";
import { download } from "../api/files";
import type { GetPath, Params } from "../api/types";
import { t } from "../text/language";
import { Opener } from "./Dialog";
import { Form, Pick } from "./Form";

interface Props {
  path: GetPath;
  params: Params;
  label?: string;
}

/** Every row that the server has for what is shown, not only this page of them. */
export function Export(props: Props) {
  return (
    <Opener readOnly label={props.label ?? t("Export")}>
      {(close) => <ExportForm {...props} done={close} />}
    </Opener>
  );
}

function ExportForm({ path, params, done }: Props & { done: () => void }) {
  const format = useState("csv");
  const formats: [string, string][] = [
    ["csv", "CSV"],
    ["jsonl", "JSON Lines"],
    ["parquet", "Parquet"],
  ];
  return (
    <Form
      submit={t("Download")}
      action={() =>
        download(path.replace("/v1/exports/", "/ui/exports/"), { ...params, format: format[0] })
      }
      done={done}
      readOnly
    >
      <Pick
        label={t("Format")}
        state={format}
        options={formats.slice(0, path === "/v1/statement" ? 2 : 3)}
      />
    </Form>
  );
}

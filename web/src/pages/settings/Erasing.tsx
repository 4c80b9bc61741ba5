import { useQuery } from "@tanstack/react-query";
import { type ApiError, post, Unanswered } from "../../api/client";
import { Opener } from "../../parts/Dialog";
import { Check, Form } from "../../parts/Form";
import { Loaded } from "../../parts/Loaded";
import { useNames } from "../../state/names";
import { useOrg } from "../../state/viewer";
import { t } from "../../text/language";
import { count } from "../../text/numbers";

export function Erase({ id }: { id: string }) {
  const nameOf = useNames();
  return (
    <Opener label={t("Erase")} title={nameOf("account", id)} kind="quiet">
      {(close) => <Preview id={id} done={close} />}
    </Opener>
  );
}

function Preview({ id, done }: { id: string; done: () => void }) {
  const request = { org_id: useOrg(), account_id: id };
  const preview = useQuery({
    queryKey: ["erasure", request],
    queryFn: () => post("/v1/accounts/erase", request),
    refetchInterval: false,
    gcTime: 0,
  });
  async function erase() {
    const { anonymous_id } = await post("/v1/accounts/erase", { ...request, commit: true }).catch(
      (error: ApiError) => {
        if (error.status && error.status < 500) throw error;
        throw new Unanswered(
          t("The erasure may be unfinished. It is safe to repeat, here or with: {command}", {
            command: `meterbook erase ${id} --org ${request.org_id} --commit`,
          }),
        );
      },
    );
    return t("Erased. Their spend is now under {id}.", { id: anonymous_id ?? "" });
  }
  return (
    <Loaded query={preview}>
      {(found) => (
        <Form submit={t("Erase them for good")} action={erase} done={done}>
          <p>{t("This removes the id {id}, their name, and these:", { id })}</p>
          <div className="sentences">
            <ul>
              <li>{t("Calls whose raw events go: {n}", { n: count(found.executions) })}</li>
              <li>{t("Keys that lose their names: {n}", { n: count(found.keys) })}</li>
              <li>
                {t("Sessions, projects and tag values that nobody else has: {n}", {
                  n: count(found.sessions + found.projects + found.tag_values),
                })}
              </li>
            </ul>
          </div>
          <p>{t("Their spend stays, under an anonymous id. No total changes.")}</p>
          <p className="muted">
            {t("Older backups and proxies' WALs still hold them.")} {found.backups.join(", ")}
          </p>
          <Check name="sure" required label={t("I know that this cannot be undone.")} />
        </Form>
      )}
    </Loaded>
  );
}

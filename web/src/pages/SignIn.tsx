import { useQuery } from "@tanstack/react-query";
import { useCallback, useEffect, useState } from "react";
import { ApiError, send } from "../api/client";
import { forgetSession, queries, SESSION, session } from "../api/queries";
import logo from "../logo.svg";
import { Appearance } from "../parts/Appearance";
import { Field, Form } from "../parts/Form";
import { Failure } from "../parts/Loaded";
import { useLocation } from "../state/location";
import { notify } from "../state/notice";
import { findViewer } from "../state/session";
import { type Text, t } from "../text/language";

const PROBLEMS = new Map<string | null, Text>([
  ["failed", "Company sign-in failed. The server's log has the cause."],
  ["expired", "The sign-in took too long. Try again."],
  ["denied", "Your company's provider did not let you in."],
  ["no_role", "You have no access here. Ask your admin for it."],
  ["no_account", "Your company's provider did not say who you are."],
  ["unverified", "Your e-mail address has not been verified."],
  [
    "too_many_groups",
    "Your company's provider left out your groups, as you have too many. Tell your admin.",
  ],
]);

/** A company sign-in lasts an hour. One that ends sooner was ended by someone, and stays so. */
const [COMPANY_SINCE, COMPANY_MS] = ["meterbook.company-since", 3_600_000];

/** A browser carries the page's address through the provider's redirects. */
function goToCompany() {
  localStorage.setItem(COMPANY_SINCE, String(Date.now()));
  location.assign(`./ui/sso${location.hash.startsWith("#/sign-in") ? "" : location.hash}`);
}

export function SignIn() {
  const { page, params } = useLocation();
  const code = page === "sign-in" ? params.get("code") : null;
  const [problem, setProblem] = useState<Text | undefined>(
    PROBLEMS.get(params.get("problem")) ??
      (session.hasEnded ? "Your sign-in has expired, or was ended. Sign in again." : undefined),
  );
  const hasSso = useQuery({
    // Under this key it outlives the refusals that still arrive after a sign-in has ended.
    queryKey: [...SESSION, "sso"],
    queryFn: async () => (await send("GET", "/ui/sso/offered")).json(),
  }).data;
  const [failure, setFailure] = useState<Error>();
  const follow = useCallback((code: string) => {
    const used = "This link has been used, or has expired.";
    setFailure(undefined);
    signIn({ code }, used).catch(async (error: Error) => {
      // The link was not judged, so it stays in the address and can be tried again.
      if (error instanceof ApiError && error.status !== 400) return setFailure(error);
      setProblem(used);
      const isSignedIn = await findViewer().catch(() => null);
      if (isSignedIn) notify(t("This link has been used. You are still signed in as before."));
      location.replace(isSignedIn ? "#/" : "#/sign-in");
    });
  }, []);
  useEffect(() => {
    document.title = "Meterbook";
    if (code) follow(code);
  }, [code, follow]);
  useEffect(() => {
    const since = Number(localStorage.getItem(COMPANY_SINCE));
    if (hasSso && session.hasEnded && since && Date.now() - since >= COMPANY_MS) goToCompany();
  }, [hasSso]);
  if (code)
    return (
      <main className="gate" aria-busy={!failure}>
        {failure && (
          <div className="card">
            <Failure error={failure} retry={() => follow(code)} />
          </div>
        )}
      </main>
    );
  return (
    <main className="gate">
      <div className="card">
        <h1 className="brand">
          <img src={logo} alt="" width={28} height={28} />
          Meterbook
        </h1>
        {problem && (
          <p className="problem" role="alert">
            {t(problem)}
          </p>
        )}
        {hasSso && (
          <button type="button" className="primary" onClick={goToCompany}>
            {t("Sign in with your company account")}
          </button>
        )}
        <Form
          submit={t("Sign in")}
          action={(field) => {
            setProblem(undefined);
            return signIn({ token: field("token") }, "This token is unknown or revoked.");
          }}
          readOnly
        >
          <Field
            label={t("Token")}
            name="token"
            type="password"
            autoComplete="current-password"
            required
            autoFocus
          />
        </Form>
        <p className="muted">{t("If you have no token, ask your admin for one.")}</p>
        <details>
          <summary>{t("I run this server")}</summary>
          <p className="muted">
            {t(
              "On the server, this prints a link with the operator's full rights. Keep it to yourself.",
            )}
          </p>
          <pre>meterbook tokens link</pre>
        </details>
      </div>
      <div className="controls">
        <Appearance />
      </div>
    </main>
  );
}

async function signIn(credentials: { code: string } | { token: string }, ifUnknown: Text) {
  await send("POST", "/ui/session", credentials).catch((error: Error) => {
    throw error instanceof ApiError && error.status === 401 ? new Error(t(ifUnknown)) : error;
  });
  session.hasEnded = false;
  localStorage.removeItem(COMPANY_SINCE);
  forgetSession();
  await queries.refetchQueries({ queryKey: SESSION });
  if (location.hash.startsWith("#/sign-in")) location.replace("#/");
}

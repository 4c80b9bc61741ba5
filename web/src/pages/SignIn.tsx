import { useEffect, useState } from "react";
import { ApiError, send } from "../api/client";
import { forgetSession, queries, SESSION } from "../api/queries";
import logo from "../logo.svg";
import { Appearance } from "../parts/Appearance";
import { Field, Form } from "../parts/Form";
import { useLocation } from "../state/location";
import { type Text, t } from "../text/language";

export function SignIn() {
  const { page, params } = useLocation();
  const code = page === "sign-in" ? params.get("code") : null;
  const [problem, setProblem] = useState<string>();
  useEffect(() => {
    document.title = "Meterbook";
    if (!code) return;
    signIn({ code }, "This link has been used, or has expired.").catch(async (error: Error) => {
      setProblem(error.message);
      location.replace("#/sign-in");
    });
  }, [code]);
  if (code) return <main className="gate" aria-busy />;
  return (
    <main className="gate">
      <div className="card">
        <h1 className="brand">
          <img src={logo} alt="" width={28} height={28} />
          Meterbook
        </h1>
        {problem && (
          <p className="problem" role="alert">
            {problem}
          </p>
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
        <p className="muted">
          {t("Ask your admin for a token. On the server, this prints a link that signs you in:")}
        </p>
        <pre>meterbook tokens link</pre>
      </div>
      <div className="controls">
        <Appearance />
      </div>
    </main>
  );
}

async function signIn(credentials: { code: string } | { token: string }, ifUnknown: Text) {
  await send("POST", "/ui/session", credentials).catch((error: Error) => {
    const status = error instanceof ApiError && error.status;
    if (status === 429) throw new Error(t("Too many attempts have failed. Wait a minute."));
    throw status === 401 ? new Error(t(ifUnknown)) : error;
  });
  forgetSession();
  await queries.refetchQueries({ queryKey: SESSION });
  if (location.hash.startsWith("#/sign-in")) location.replace("#/");
}

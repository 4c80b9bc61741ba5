import { type ComponentType, useEffect, useRef } from "react";
import { send } from "./api/client";
import { forgetSession } from "./api/queries";
import logo from "./logo.svg";
import { Budgets } from "./pages/budgets/Budgets";
import { Explore } from "./pages/explore/Explore";
import { Live } from "./pages/Live";
import { Ledger } from "./pages/ledger/Ledger";
import { Mine } from "./pages/Mine";
import { Overview } from "./pages/Overview";
import { Performance } from "./pages/performance/Performance";
import { Quality } from "./pages/quality/Quality";
import { needsCare } from "./pages/quality/Sources";
import { RequestDetail } from "./pages/requests/RequestDetail";
import { Requests } from "./pages/requests/Requests";
import { Sessions } from "./pages/sessions/Sessions";
import { Settings } from "./pages/settings/Settings";
import { Welcome } from "./pages/Welcome";
import { Appearance } from "./parts/Appearance";
import { Refused } from "./parts/Refused";
import { useDiagnostics } from "./state/diagnostics";
import { go, linkTo, useLocation } from "./state/location";
import { announce } from "./state/session";
import { useOrg, useViewer } from "./state/viewer";
import { type Text, t } from "./text/language";

const PAGES: { id: string; title: Text; View: ComponentType; needsUsage?: true }[] = [
  { id: "overview", title: "Overview", View: Overview, needsUsage: true },
  { id: "explore", title: "Explore", View: Explore, needsUsage: true },
  { id: "performance", title: "Performance", View: Performance, needsUsage: true },
  { id: "live", title: "Live", View: Live, needsUsage: true },
  { id: "requests", title: "Requests", View: Requests, needsUsage: true },
  { id: "sessions", title: "Sessions", View: Sessions, needsUsage: true },
  { id: "budgets", title: "Budgets", View: Budgets },
  { id: "ledger", title: "Ledger", View: Ledger },
  { id: "quality", title: "Data quality", View: Quality },
  { id: "settings", title: "Settings", View: Settings },
];

function usePages() {
  return useViewer().team ? PAGES.filter(({ id }) => id !== "quality" && id !== "settings") : PAGES;
}

export function Shell() {
  const [viewer, org, { page, params }] = [useViewer(), useOrg(), useLocation()];
  const main = useRef<HTMLElement>(null);
  const isUser = viewer.role === "user";
  const current = usePages().find(({ id }) => id === page) ?? PAGES[0];
  const isEmpty = current?.needsUsage && !viewer.orgs_with_calls.includes(org);
  const View = isUser ? Mine : isEmpty || !current ? Welcome : current.View;
  const eventId = params.get("event");
  useEffect(() => {
    if (page) scrollTo(0, 0);
    document
      .querySelector("nav [aria-current]")
      ?.scrollIntoView({ block: "nearest", inline: "center" });
  }, [page]);
  return (
    <>
      <header>
        <button type="button" className="skip" onClick={() => main.current?.focus()}>
          {t("Skip to the content")}
        </button>
        {viewer.is_demo && (
          <p className="banner">{t("Sample data. None of these calls was made.")}</p>
        )}
        <div className="top">
          <a className="brand" href={linkTo({}, "overview")}>
            <img src={logo} alt="" width={24} height={24} />
            Meterbook
          </a>
          {!isUser && <Navigation current={current?.id} />}
          <div className="controls">
            {viewer.role === "service" && viewer.orgs.some((each) => each !== org) && <OrgPicker />}
            <Appearance />
            <button type="button" className="quiet" onClick={signOut}>
              {t("Sign out")}
            </button>
          </div>
        </div>
      </header>
      <main ref={main} tabIndex={-1}>
        {(isUser || viewer.team) && <Refused />}
        <View key={org} />
        {eventId && !isUser && <RequestDetail key={eventId} eventId={eventId} />}
      </main>
    </>
  );
}

function Navigation({ current }: { current?: string }) {
  const state = useDiagnostics().data;
  const hasTrouble =
    !!(state?.dead_letters || state?.open_reviews || state?.quality?.unpriced) ||
    state?.sources.some(needsCare);
  return (
    <nav aria-label={t("Pages")}>
      {usePages().map(({ id, title }) => (
        <a key={id} href={linkTo({}, id)} aria-current={id === current ? "page" : undefined}>
          {t(title)}
          {id === "quality" && hasTrouble && (
            <i className="dot" title={t("Something needs a look")} />
          )}
        </a>
      ))}
    </nav>
  );
}

function OrgPicker() {
  const [{ orgs }, org, { page }] = [useViewer(), useOrg(), useLocation()];
  return (
    <select
      aria-label={t("Org")}
      value={org}
      onChange={(event) => go(`#/${page}?${new URLSearchParams({ org: event.target.value })}`)}
    >
      {[...new Set([...orgs, org])].map((each) => (
        <option key={each} value={each}>
          {each}
        </option>
      ))}
    </select>
  );
}

async function signOut() {
  try {
    await send("DELETE", "/ui/session");
  } catch (error) {
    return alert(t("You are still signed in: {cause}", { cause: (error as Error).message }));
  }
  go("#/");
  forgetSession();
  announce(null);
}

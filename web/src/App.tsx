import { useQuery } from "@tanstack/react-query";
import { get, send } from "./api/client";
import { SESSION } from "./api/queries";
import { SignIn } from "./pages/SignIn";
import { Failure } from "./parts/Loaded";
import { Shell } from "./Shell";
import { useLocation } from "./state/location";
import { usePreferences } from "./state/preferences";
import { ViewerContext } from "./state/viewer";
import { books } from "./text/books";

async function findViewer() {
  if (!(await (await send("GET", "/ui/session")).json())) return null;
  const viewer = await get("/ui/viewer", {});
  Object.assign(books, { currency: viewer.currency, timezone: viewer.timezone });
  return viewer;
}

export function App() {
  usePreferences();
  const { page } = useLocation();
  const {
    data: viewer,
    error,
    refetch,
  } = useQuery({
    queryKey: SESSION,
    queryFn: findViewer,
    // Until the first call is in the books, the page is waiting for it.
    refetchInterval: ({ state }) => !!state.data && (state.data.orgs.length ? 60_000 : 2_000),
  });
  if (page === "sign-in" || viewer === null) return <SignIn />;
  if (!viewer) return error && <Failure error={error} retry={refetch} />;
  return (
    <ViewerContext value={viewer}>
      <Shell />
    </ViewerContext>
  );
}

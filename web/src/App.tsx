import { useQuery } from "@tanstack/react-query";
import { SESSION } from "./api/queries";
import { SignIn } from "./pages/SignIn";
import { Failure } from "./parts/Loaded";
import { Notice } from "./parts/Notice";
import { Shell } from "./Shell";
import { useLocation } from "./state/location";
import { usePreferences } from "./state/preferences";
import { findViewer } from "./state/session";
import { ViewerContext } from "./state/viewer";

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
    refetchInterval: ({ state }) =>
      !!state.data && (state.data.orgs_with_calls.length ? 60_000 : 2_000),
  });
  if (page === "sign-in" || viewer === null) return <SignIn />;
  if (!viewer) return error && <Failure error={error} retry={refetch} />;
  return (
    <ViewerContext value={viewer}>
      <Shell />
      <Notice />
    </ViewerContext>
  );
}

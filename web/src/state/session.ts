import { get, send, toJson } from "../api/client";
import { session } from "../api/queries";
import { books } from "../text/books";

/** A browser's tabs share one cookie, so each tells the others who is signed in now. */
const tabs = new BroadcastChannel("meterbook");
let identity: string | null = null;

export async function findViewer() {
  const isSignedIn = await (await send("GET", "/ui/session")).json();
  const viewer = isSignedIn ? await get("/ui/viewer", {}) : null;
  const now =
    viewer && toJson([viewer.role, viewer.org_id, viewer.account_id, viewer.key, viewer.team]);
  if (identity && now !== identity) {
    session.hasEnded = !now;
    if (now) location.reload();
  }
  announce(now);
  if (viewer) Object.assign(books, { currency: viewer.currency, timezone: viewer.timezone });
  return viewer;
}

export function announce(now: string | null) {
  if (now !== identity) tabs.postMessage(now);
  identity = now;
}

tabs.onmessage = ({ data }) => {
  if (data !== identity) location.reload();
};

import { Card } from "../parts/Card";
import { Page } from "../parts/Page";
import { linkTo } from "../state/location";
import { useOrg, useViewer } from "../state/viewer";
import { t } from "../text/language";

const VARIABLES = new Map([
  ["openai", "OPENAI_BASE_URL={url}/v1"],
  ["anthropic", "ANTHROPIC_BASE_URL={url}"],
  ["gemini", "GOOGLE_GEMINI_BASE_URL={url}"],
]);

export function Welcome() {
  const { proxy_urls } = useViewer();
  const exports = [...VARIABLES].flatMap(([protocol, line]) =>
    proxy_urls[protocol] ? [`export ${line.replace("{url}", proxy_urls[protocol])}`] : [],
  );
  const event = {
    event_id: "first",
    org_id: useOrg(),
    event_time: `${new Date().toISOString().slice(0, 13)}:00:00Z`,
    request_status: "success",
    model: "gpt-4o-mini",
    input_tokens: 12000,
    output_tokens: 800,
  };
  const body = JSON.stringify({ events: [event] }).replaceAll("'", "\\u0027");
  const url = new URL("v1/usage-events:batch", location.href);
  return (
    <Page title={t("No calls yet")} obeys="neither">
      <p className="muted">{t("Send one in any of these ways, and this page will show it.")}</p>
      <Card
        title={t("Through the proxy")}
        note={
          exports.length
            ? t("It is running. Change one base URL in your program.")
            : t(
                "This server has no proxy of its own. Start it with meterbook up, which prints a base URL for each SDK.",
              )
        }
      >
        <pre>{exports.join("\n") || "meterbook up"}</pre>
      </Card>
      <Card
        title={t("From logs or a file")}
        note={t("With no file, it finds the logs of Claude Code and Codex.")}
      >
        <pre>{"meterbook import\nmeterbook import calls.csv"}</pre>
      </Card>
      <Card
        title={t("From your own gateway")}
        note={t("Post each call, with a sender's token.")}
        actions={<a href={linkTo({ tab: "tokens" }, "settings")}>{t("Make a token")}</a>}
      >
        <pre>{`curl ${url} -H "Authorization: Bearer $TOKEN" \\\n  -d '${body}'`}</pre>
      </Card>
      <Card
        title={t("Only looking?")}
        note={t("This serves sample data, kept apart from your books.")}
      >
        <pre>meterbook demo --listen 127.0.0.1:27301</pre>
      </Card>
    </Page>
  );
}

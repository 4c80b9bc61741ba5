"""Stories for `coding_tools.py`: every real tool's logs, and three tools' own telemetry."""

import json
import os
import re
import secrets
import subprocess
import time
from contextlib import closing, contextmanager

from tests.protocols import replies as r
from tests.support.processes import COMMAND
from tests.support.upstream import Reply, Upstream, config_for, plain, sse

PROMPT = "A SECRET PROMPT"


class Laptop:
    """A home folder, and a provider that notes the requests, input, cache and output it serves."""

    def __init__(self, programs, home, upstream):
        self.programs, self.home, self.upstream, self.served = programs, home, upstream, {}
        self.folder, self.tool = home / "shop/api", None
        self.folder.mkdir(parents=True)
        subprocess.run(["git", "init", "-q", home / "shop"], check=True)
        upstream.replies += [self.answer] * 500

    def answer(self, handler):
        path, name = handler.path.partition("?")[0], secrets.token_hex(12)
        if path.endswith(":loadCodeAssist"):
            return plain({"currentTier": {"id": "standard-tier"}, "cloudaicompanionProject": "p"})
        if handler.command != "POST" or not re.search("(ses|ges|ions|Content)$", path):
            return plain({}, 426 if path.endswith("/responses") else 200)
        self.served.setdefault(self.tool, []).append((1, 600, 400, 300))
        if path.endswith("/messages"):
            usage = {"input_tokens": 600, "cache_read_input_tokens": 400, "output_tokens": 1}
            start = r.MESSAGE | {"id": f"msg_{name}", "model": "claude-sonnet-4-5", "usage": usage}
            begun = {"type": "message_start", "message": start | {"content": []}}
            events = sse(begun, *r.MESSAGE_TEXT, *r.MESSAGE_END)
            return Reply(events, headers={"request-id": f"req_{secrets.token_hex(12)}"})
        if path.endswith("/responses"):
            usage = {"input_tokens": 1_000, "output_tokens": 300, "total_tokens": 1_300}
            usage["input_tokens_details"] = {"cached_tokens": 400}
            item = r.RESPONSE["output"][0] | {"role": "assistant", "id": "m1"}
            done = r.RESPONSE | {"id": f"resp_{name}", "model": "gpt-5", "usage": usage}
            said = {"type": "response.output_item.done", "item": item}
            return Reply(sse(said, {"type": "response.completed", "response": done}))
        if path.endswith("/completions"):
            usage = {"prompt_tokens": 1_000, "completion_tokens": 300, "total_tokens": 1_300}
            usage["prompt_tokens_details"] = {"cached_tokens": 400}
            usage["completion_tokens_details"] = {"reasoning_tokens": 50}
            chunks = [r.WORD, r.STOP, r.USAGE | {"usage": usage}]
            return Reply(sse(*(c | {"id": name, "model": "gpt-5"} for c in chunks), "[DONE]"))
        usage = {"promptTokenCount": 1_000, "candidatesTokenCount": 250, "thoughtsTokenCount": 50}
        usage |= {"cachedContentTokenCount": 400, "totalTokenCount": 1_300}
        done = r.CONTENT | {"responseId": name, "modelVersion": "gemini-2.5-pro"}
        done["usageMetadata"] = usage
        return Reply(sse({"response": done, "traceId": f"t{name}"} if "internal" in path else done))

    def put(self, path, content):
        (self.home / path).parent.mkdir(parents=True, exist_ok=True)
        (self.home / path).write_text(content if isinstance(content, str) else json.dumps(content))

    def env(self, **more):
        own = {"HOME": self.home, "PWD": self.folder, "METERBOOK_DATA": self.home / "data"}
        return {"PATH": os.environ["PATH"]} | {n: str(v) for n, v in (own | more).items()}

    def run(self, *command, **variables):
        ran = subprocess.run(
            command,
            env=self.env(**variables),
            cwd=self.folder,
            input="",
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert ran.returncode == 0, ran
        return ran.stdout

    def use(self, tool, program, *arguments, **variables):
        self.tool = tool
        self.run(self.programs / program, *arguments, **variables)

    def use_gemini(self, sign_in, telemetry=(), **variables):
        security = {"auth": {"selectedType": sign_in}, "folderTrust": {"enabled": False}}
        quiet = {"privacy": {"usageStatisticsEnabled": False}}
        self.put(
            ".gemini/settings.json", quiet | {"security": security, "telemetry": dict(telemetry)}
        )
        self.use("gemini-cli", "gemini", "-p", PROMPT, "-m", "gemini-2.5-pro", **variables)

    def booked(self, by="client", **variables):
        rows = json.loads(self.run(*COMMAND, "report", "--json", "--by", by, **variables))["rows"]
        names = [f"{name}_id" if name == "account" else name for name in by.split(",")]
        counts = ("requests", "input_tokens", "cache_read_tokens", "output_tokens")
        return {
            " ".join(row.get(name) or row[name.removesuffix("_id")] for name in names): [
                row[count] for count in counts
            ]
            for row in rows
            if row["output_tokens"]
        }

    @contextmanager
    def serving(self, command, listening, **variables):
        env = self.env(**{"METERBOOK_LISTEN": "127.0.0.1:0"} | variables)
        with subprocess.Popen([*COMMAND, *command], env=env, stdout=subprocess.PIPE) as process:
            try:
                yield next(m[1].decode() for x in process.stdout if (m := re.search(listening, x)))
                time.sleep(2)  # what was sent is booked within this time
            finally:
                process.terminate()


def agents(programs, home):
    with closing(Upstream()) as upstream:
        laptop, url = Laptop(programs, home, upstream), upstream.url
        laptop.use_gemini("gemini-api-key", GEMINI_API_KEY="k", GOOGLE_GEMINI_BASE_URL=url)
        openai = {"OPENAI_API_KEY": "k", "OPENAI_BASE_URL": f"{url}/v1", "OPENAI_MODEL": "gpt-5"}
        laptop.use("qwen-code", "qwen", "--auth-type", "openai", "-p", PROMPT, **openai)
        mock = {"baseUrl": f"{url}/v1", "api": "openai-completions", "apiKey": "k"}
        laptop.put(
            ".pi/agent/models.json", {"providers": {"m": mock | {"models": [{"id": "gpt-5"}]}}}
        )
        laptop.use("pi", "pi", "-p", PROMPT, "--provider", "m", "--model", "gpt-5", PI_OFFLINE=1)
        mock = {"npm": "@ai-sdk/openai-compatible", "models": {"gpt-5": {}}}
        mock["options"] = {"baseURL": f"{url}/v1", "apiKey": "k"}
        for tool in ("opencode", "kilo"):
            laptop.put(f".config/{tool}/{tool}.json", {"provider": {"m": mock}})
            offline = {f"{tool.upper()}_DISABLE_MODELS_FETCH": 1}
            laptop.use(tool, tool, "run", "--pure", "-m", "m/gpt-5", PROMPT, **offline)
        mock = {"baseUrl": f"{url}/v1", "api": "openai-completions", "apiKey": "k"}
        mock["models"] = [{"id": "gpt-5", "name": "m", "contextWindow": 200_000}]
        # OpenClaw makes a repository of its workspace, unless it is one.
        chosen = {"model": {"primary": "m/gpt-5"}, "workspace": str(home / "shop")}
        claw = {"models": {"providers": {"m": mock}}, "agents": {"defaults": chosen}}
        laptop.put(".openclaw/openclaw.json", claw)
        laptop.use("openclaw", "openclaw", "agent", "--local", "--agent", "main", "-m", PROMPT)
        own = {"COPILOT_PROVIDER_BASE_URL": f"{url}/v1", "COPILOT_MODEL": "gpt-5"}
        for again in ([], ["--continue"]):
            laptop.use(
                "copilot-cli", "copilot", *again, "-p", PROMPT, COPILOT_OFFLINE="true", **own
            )
    laptop.run(*COMMAND, "import")

    def theirs(tool):
        command = [programs / "ccusage", tool.partition("-")[0], "daily", "--json", "--offline"]
        return json.loads(laptop.run(*command))["totals"]["totalTokens"]

    return {
        "served": laptop.served,
        "booked": laptop.booked(),
        "projects": list(laptop.booked("project")),
        "ccusage": {tool: theirs(tool) for tool in laptop.served},
    }


def fleet(programs, home):
    """The tools go through a proxy to one set of books, and send their telemetry to another."""
    proxied = {"METERBOOK_DATA": home / "proxied"}
    with closing(Upstream()) as upstream:
        laptop = Laptop(programs, home, upstream)
        laptop.put("proxy.yaml", config_for(upstream))
        made = laptop.run(*COMMAND, "tokens", "create", "--role", "ingest", "--json")
        bearer, up = f"Bearer {json.loads(made)['token']}", ["up", "--config", home / "proxy.yaml"]
        with (
            laptop.serving(["serve"], rb"(http://[\d.:]+)") as server,
            laptop.serving(up, rb"proxy is listening on (\S+)", **proxied) as proxy,
        ):
            _report(laptop, proxy, server, bearer)
    return {
        "served": laptop.served,
        "telemetry": laptop.booked("client,account"),
        "proxied": laptop.booked(**proxied),
    }


def all_three(programs, home):
    """One set of books gets the tools' telemetry, the proxy's events, and then the logs."""
    with closing(Upstream()) as upstream:
        laptop = Laptop(programs, home, upstream)
        laptop.put("proxy.yaml", config_for(upstream))
        made = laptop.run(*COMMAND, "tokens", "create", "--role", "ingest", "--json")
        up, address = ["up", "--config", home / "proxy.yaml"], "127.0.0.1:27300"
        with laptop.serving(up, rb"proxy is listening on (\S+)", METERBOOK_LISTEN=address) as proxy:
            _report(laptop, proxy, f"http://{address}", f"Bearer {json.loads(made)['token']}")
    before = laptop.booked()
    laptop.run(*COMMAND, "import")
    exported = laptop.run(*COMMAND, "report", "--json", "--by", "source,client")
    return {
        "served": laptop.served,
        "booked": [before, laptop.booked()],
        "sources": sorted(
            {row["source"] for row in json.loads(exported)["rows"] if row["requests"]}
        ),
    }


def _report(laptop, proxy, server, bearer):
    """With the settings that the manual gives, except that the tools also send their prompts."""
    common = {
        "OTEL_EXPORTER_OTLP_HEADERS": f"Authorization={bearer}",
        "OTEL_RESOURCE_ATTRIBUTES": "user.email=Ana@example.com",
    }
    claude = common | {
        "CLAUDE_CODE_ENABLE_TELEMETRY": 1,
        "OTEL_LOGS_EXPORTER": "otlp",
        "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf",
        "OTEL_EXPORTER_OTLP_ENDPOINT": server,
        "OTEL_LOG_USER_PROMPTS": 1,
        "ANTHROPIC_BASE_URL": f"{proxy}/anthropic",
        "ANTHROPIC_API_KEY": "k",
    }
    laptop.use("claude-code", "claude", "-p", PROMPT, "--model", "claude-sonnet-4-5", **claude)
    laptop.put(
        ".codex/config.toml",
        f"""openai_base_url = "{proxy}/openai/v1"
        [otel]
        log_user_prompt = true
        [otel.exporter.otlp-http]
        endpoint = "{server}/v1/logs"
        protocol = "binary"
        headers = {{ Authorization = "{bearer}" }}""",
    )
    person = {"OTEL_RESOURCE_ATTRIBUTES": common["OTEL_RESOURCE_ATTRIBUTES"]}
    laptop.use("codex", "codex", "exec", "-m", "gpt-5", PROMPT, CODEX_API_KEY="k", **person)
    telemetry = {"enabled": True, "target": "local", "otlpEndpoint": server, "otlpProtocol": "http"}
    by_key = {"GEMINI_API_KEY": "k", "GOOGLE_GEMINI_BASE_URL": f"{proxy}/gemini"}
    laptop.use_gemini("gemini-api-key", telemetry, **by_key, **common)
    signed_in = {"GOOGLE_GENAI_USE_GCA": "true", "GOOGLE_CLOUD_ACCESS_TOKEN": "a-mock-token"}
    signed_in["CODE_ASSIST_ENDPOINT"] = f"{proxy}/gemini"
    laptop.use_gemini("oauth-personal", telemetry, **signed_in, **common)

import json
import time
from itertools import permutations

import pytest
from google.protobuf.json_format import ParseDict
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2 as logs_service
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as service
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

from tests.ingest.sources import coding_tools as logs
from tests.support.harness import call, ms, pick

PROTOBUF = {"Content-Type": "application/x-protobuf"}


@pytest.fixture
def engine():
    return "sqlite"


def chat(tokens_in=100, tokens_out=10, operation="chat", **more):
    usage = {"input_tokens": tokens_in, "output_tokens": tokens_out} | more
    named = {"gen_ai.request.model": "m", "gen_ai.operation.name": operation}
    return named | {f"gen_ai.usage.{name}": count for name, count in usage.items()}


def span(number, attributes, parent=0, **fields):
    def value(given):
        return {"intValue" if isinstance(given, int) else "stringValue": str(given)}

    start_ns = ms("2026-03-01T10:00:00Z") * 10**6
    return {
        "traceId": "AB" * 16,
        "spanId": f"{number:016x}",
        "parentSpanId": f"{parent:016x}" if parent else "",
        "startTimeUnixNano": str(start_ns),
        "endTimeUnixNano": start_ns + 10**9,
        "attributes": [{"key": key, "value": value(given)} for key, given in attributes.items()],
        "somethingNew": [1],
    } | fields


def export(books, *spans):
    answer = books.post("/v1/traces", resourceSpans=[{"scopeSpans": [{"spans": spans}]}])
    books.project()
    return answer


def test_the_real_exporter_with_an_agent_around_a_framework_around_a_call(serve):
    server = serve()
    server.price()
    exporter = OTLPSpanExporter(
        f"{server.url}/v1/traces", headers=server.headers, compression=Compression.Gzip
    )
    provider = TracerProvider(resource=Resource({"service.name": "shop", "user.id": "ana"}))
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    within = provider.get_tracer("test").start_as_current_span
    used = chat(1_000, 50, **{"cache_read.input_tokens": 700, "cache_write.input_tokens": 200})

    with (
        within("agent", attributes=chat(1_000, 50, "invoke_agent")),
        within("framework", attributes=used),
        within("step"),
        within("call", attributes=used | {"gen_ai.response.time_to_first_chunk": 0.25}),
    ):
        time.sleep(0.002)
    provider.shutdown()
    server.catch_up()

    totals = server.totals(account="ana", project="shop", start="2026-01-01", end="2029-01-01")
    assert pick(totals, "requests input_tokens amount_micros") == (1, 100, 1_340)
    assert server.get("/v1/stats/latency")["ttft_ms"]["max"] == 250


def test_json_with_older_names_and_a_partial_success(books):
    older = {"gen_ai.system": "OpenAI", "gen_ai.request.model": "m"}
    older |= {"gen_ai.usage.prompt_tokens": 100, "gen_ai.usage.completion_tokens": 10}
    spans = [
        span(1, older),
        span(2, older, parent=1),
        span(3, chat(-5)),
        span(4, {"http.method": "GET"}),
        span(5, chat(0, 0) | {"error.type": "429"}, status={"code": 2}),
        span(6, chat(), spanId="AAECAwQFBgc="),
    ]

    for _ in range(2):
        partial = export(books, *spans)["partialSuccess"]

    assert (partial["rejectedSpans"], "span" in partial["errorMessage"]) == ("2", True)
    assert pick(books.totals(), "requests failed amount_micros") == (2, 1, 300)
    assert (books.totals(provider="openai")["requests"], export(books)) == (1, {})


def test_a_call_with_tokens_of_its_own_counts_beside_the_one_inside_it(books):
    export(books, span(1, chat()), span(2, chat(7, 0, "embeddings"), parent=1))

    assert pick(books.totals(), "requests amount_micros") == (2, 314)


@pytest.mark.parametrize("tokens_in", [100, 107])
def test_a_span_around_a_search_and_a_chat_only_repeats_them(books, tokens_in):
    inside = [span(2, chat(7, 0, "embeddings"), parent=1), span(3, chat(), parent=1)]

    export(books, span(1, chat(tokens_in)), *inside)

    assert pick(books.totals(), "requests amount_micros") == (2, 314)


def test_an_emitter_that_leaves_the_cache_out_is_flagged_unless_it_says_so(books):
    used = chat(10, 0, cache_read_input_tokens=500)

    export(books, span(1, used), span(2, used | {"meterbook.input_includes_cache": "false"}))

    assert pick(books.totals(), "inconsistent measured amount_micros") == (1, 1, 100 + 120)


def test_answers_and_refusals_come_in_the_requests_encoding(books):
    def post(body, headers=books.headers):
        return books.client.post("/v1/traces", content=body, headers=headers | PROTOBUF)

    request = service.ExportTraceServiceRequest()
    bad = request.resource_spans.add().scope_spans.add().spans.add(span_id=b"1")
    bad.attributes.add(key="gen_ai.usage.input_tokens").value.int_value = 5
    answer = service.ExportTraceServiceResponse.FromString(
        post(request.SerializeToString()).content
    )
    answers = [post(b""), post(b"\xff\xff"), post(b"", {}), post(b" " * (2**24 + 1))]

    assert answer.partial_success.rejected_spans == 1
    assert [each.status_code for each in answers] == [200, 400, 401, 413]
    assert {each.headers["content-type"] for each in answers} == {"application/x-protobuf"}
    assert [each.content[:2] for each in answers] == [b"", b"\x08\x03", b"\x08\x10", b"\x08\x08"]
    as_json = books.request("POST", "/v1/traces", {"resourceSpans": 1})
    assert (as_json.status_code, json.loads(as_json.text)["code"]) == (400, 3)


def named(prefix, **counts):
    return {f"{prefix}.{name.replace('__', '.')}": count for name, count in counts.items()}


# The names that each real instrumentation uses, for 1,000 tokens in (300 cached) and 200 out.
LITELLM_USAGE = {
    "prompt_tokens": 1_000,
    "completion_tokens": 200,
    "prompt_tokens_details": {"audio_tokens": None, "cached_tokens": 300},
}
VERCEL = named("ai.usage", inputTokens=1_000, outputTokens=200, cachedInputTokens=300) | {
    "ai.model.id": "m",
    "ai.model.provider": "openai.chat",
}
INSTRUMENTATIONS = {
    "opentelemetry": [span(1, chat(1_000, 200, **{"cache_read.input_tokens": 300}))],
    "openllmetry": [
        span(
            1,
            chat(
                1_000,
                200,
                total_tokens=1_200,
                reasoning_tokens=70,
                **{"cache_read.input_tokens": 300},
            ),
        )
    ],
    "openinference": [
        span(
            1,
            named(
                "llm.token_count",
                prompt=1_000,
                completion=200,
                total=1_200,
                prompt_details__cache_read=300,
            )
            | {"llm.model_name": "m", "openinference.span.kind": "LLM"},
        )
    ],
    "litellm": [
        span(
            1,
            chat(1_000, 200, "acompletion")
            | {"metadata.usage_object": repr(LITELLM_USAGE), "gen_ai.cost.total_cost": "0.0"},
        )
    ],
    "pydantic-ai": [
        span(1, chat(1_000, 200, **{"details.cache_read_tokens": 300}), 2),
        span(2, {"gen_ai.operation.name": "invoke_agent"}),
    ],
    "vercel": [
        span(1, VERCEL | {"ai.operationId": "ai.generateText.doGenerate"}, 2),
        span(2, VERCEL | {"ai.operationId": "ai.generateText"}),
    ],
}


@pytest.mark.parametrize("name", INSTRUMENTATIONS)
def test_each_instrumentation_gives_the_same_call(books, name):
    export(books, *INSTRUMENTATIONS[name])

    assert pick(books.totals(), "requests amount_micros") == (1, 1_400 + 60 + 2_000)
    assert books.diagnostics()["unread"] == []


def test_two_instrumentations_of_one_call_count_once(books):
    reported = chat() | {"gen_ai.response.id": "msg_1"}
    scopes = [{"scope": {"name": s}, "spans": [span(n, reported)]} for n, s in enumerate("aab", 1)]

    books.post("/v1/traces", resourceSpans=[{"scopeSpans": scopes}])
    books.project()

    assert books.totals()["requests"] == 2  # a vendor can reuse an id


def test_a_span_with_usage_that_is_not_taken_is_counted(books):
    export(
        books,
        span(1, chat(operation="invoke_agent")),
        span(2, {"gen_ai.operation.name": "execute_tool"}),
    )

    assert [pick(u, "kind name count") for u in books.diagnostics()["unread"]] == [
        ("span", "invoke_agent", 1)
    ]


def test_a_call_takes_its_labels_from_the_spans_around_it_whenever_they_come(books):
    around = {"meterbook.account": "ana", "meterbook.tag.feature": "search"}
    export(books, span(1, chat(), parent=2), span(2, {}, parent=3), span(3, around))
    export(books, span(4, chat() | {"meterbook.tag.feature": "chat"}, parent=5))
    assert (books.amount(account="ana"), books.amount()) == (300, 600)

    later = [span(5, {"session.id": "s"}, parent=6), span(6, around | {"session.id": "outer"})]
    for each in [*later, *later, span(4, chat(), parent=5)]:
        export(books, each)

    assert pick(books.totals(), "requests unmeasured amount_micros") == (2, 0, 600)
    assert books.amount(account="ana", session="s", **{"tag.feature": "chat"}) == 300


@pytest.mark.parametrize("engine", ["sqlite", "postgresql"])
def test_a_call_takes_its_labels_though_each_span_comes_to_a_new_node(books):
    for number, order in enumerate(permutations(range(3)), 1):
        spans = [
            span(1, chat(), parent=2),
            span(2, {"session.id": f"s{number}"}, parent=3),
            span(3, {"meterbook.account": "ana"}),
        ]
        for place in order:
            books.node._memories.clear()
            export(books, spans[place] | {"traceId": f"{number:032x}"})
        assert (order, books.amount(account="ana", session=f"s{number}")) == (order, 300)

    assert pick(books.totals(), "requests amount_micros") == (6, 1_800)


def test_a_span_is_kept_for_an_hour_and_a_call_waits_for_a_day(books):
    def kept_after(hours):
        books.now_ms += hours * 3_600_000 + 1
        export(books, span(0, {}))
        return books.sql("SELECT count(*) FROM recent_spans")[0][0]

    export(books, span(1, chat(), parent=2), span(3, {"user.id": "ana"}))

    assert [kept_after(hours) for hours in (0, 1, 22, 1)] == [2, 1, 1, 0]
    assert books.sql("SELECT count(*) FROM awaited_spans")[0][0] == 0


def test_nothing_is_kept_of_the_spans_of_someone_who_is_erased(books, cli):
    ana, own = {"user.id": "HER@x.org"}, {"session.id": "HER-run", "meterbook.tag.t": "HER-tag"}
    export(books, span(1, chat() | own, parent=2), span(7, chat(7), parent=8))
    export(books, span(2, ana))

    anonymous = json.loads(cli("erase", "HER@x.org", "--commit", "--json").out)["anonymous_id"]
    export(books, span(4, ana, parent=9), span(8, {"user.id": "bo"}))
    export(books, span(3, chat() | own, parent=4))

    assert "HER" not in books.stored_text()
    assert [books.amount(account=each) for each in (anonymous, "bo")] == [600, 114]


def test_a_calls_own_tags_come_before_those_around_it(books):
    around = {f"meterbook.tag.t{n}": "far" for n in range(40)}

    export(books, span(1, chat() | {"meterbook.tag.own": "x"}, parent=2), span(2, around))

    assert books.amount(**{"tag.own": "x", "tag.t0": "far"}) == 300


def test_a_call_that_is_rejected_does_not_spoil_the_batch_of_its_parent(books):
    endless = span(1, chat(), parent=2, endTimeUnixNano=str(2**63))
    assert export(books, endless)["partialSuccess"]["rejectedSpans"] == "1"

    answer = export(books, span(2, {"user.id": "ana"}), span(3, chat(), parent=2))

    assert (answer, books.amount(account="ana"), books.amount()) == ({}, 300, 300)


def test_cache_writes_of_no_stated_lifetime_are_approximate(books):
    wrote = chat(**{"cache_write.input_tokens": 50})
    stated = named("anthropic.usage", cache_creation__ephemeral_5m_input_tokens=50)
    unread = named("gen_ai.usage", cache_creation__ephemeral_1h_input_tokens=50)

    export(
        books,
        span(1, wrote | unread | {"user.id": "ana"}),
        span(2, wrote | stated | {"user.id": "bo"}),
    )
    export_logs(books, log_record("api_request", user__email="cy", cache_creation_tokens=50))

    assert [books.totals(account=a)["approximate"] for a in ("ana", "bo", "cy")] == [1, 0, 1]


def test_codexs_span_is_priced_once_its_turn_names_the_model(books):
    used = named(
        "gen_ai.usage", input_tokens=1_000, output_tokens=200, cache_read__input_tokens=300
    )
    used |= named("codex.usage", reasoning_output_tokens=50, total_tokens=1_200)

    export(books, span(1, used, parent=2))
    export(books, span(2, {"conversation.id": "s"}, parent=3), span(3, {"model": "m"}))

    totals = books.totals(client="codex", session="s")
    assert pick(totals, "requests reasoning_tokens amount_micros") == (1, 50, 1_400 + 60 + 2_000)
    assert pick(books.totals(), "requests unpriced") == (1, 0)


def test_a_compaction_is_a_pass_of_its_call(books):
    passed = named("anthropic.usage.compaction", input_tokens=180_000, output_tokens=3_500)

    export(books, span(1, chat() | passed, parent=2))
    export(books, span(2, {"user.id": "ana"}))

    totals = books.totals(account="ana")
    assert pick(totals, "requests approximate amount_micros") == (1, 0, 300 + 360_000 + 35_000)


def log_record(name, second=0, **attributes):
    given = {"event.name": name, "event.timestamp": f"2026-03-01T10:00:{second:02}.000Z"}
    given |= {"model": "m", "user.email": "Ana@example.com", "prompt": "A SECRET"}
    given |= {key.replace("__", "."): value for key, value in attributes.items()}
    return {"attributes": span(0, given)["attributes"], "body": {"stringValue": "A SECRET"}}


def export_logs(books, *records, service_name="claude-code", is_protobuf=False):
    resource = {"attributes": span(0, {"service.name": service_name})["attributes"]}
    body = {"resourceLogs": [{"resource": resource, "scopeLogs": [{"logRecords": list(records)}]}]}
    if is_protobuf:
        content = ParseDict(body, logs_service.ExportLogsServiceRequest()).SerializeToString()
        sent = books.client.post("/v1/logs", content=content, headers=books.headers | PROTOBUF)
        answer = logs_service.ExportLogsServiceResponse.FromString(sent.content)
    else:
        answer = books.post("/v1/logs", **body)
    books.project()
    return answer


def test_three_tools_log_records_in_both_encodings(books):
    claude = {"input_tokens": 700, "cache_read_tokens": "300", "output_tokens": 200}
    counts = {"input_token_count": 1_000, "output_token_count": 150}
    records = [
        log_record("api_request", **claude, session__id="a"),
        log_record("api_request", 1, input_tokens=-1),
        log_record("user_prompt"),
        log_record("codex.sse_event", event__kind="response.completed"),
        log_record(
            "codex.sse_event",
            **counts | {"output_token_count": 200, "tool_token_count": 1_200},
            cached_token_count=300,
            auth_mode="Chatgpt",
        ),
        log_record(
            "gemini_cli.api_response",
            **counts,
            cached_content_token_count=300,
            thoughts_token_count=50,
        ),
        log_record(
            "gen_ai.client.inference.operation.details",
            installation__id="i",
            gen_ai__response__id="r",
            gen_ai__usage__input_tokens=1_000,
        ),
        log_record("other.api_response", **counts),
    ]

    assert export_logs(books, *records)["partialSuccess"] == {
        "rejectedLogRecords": "1",
        "errorMessage": f"log record 1: input_tokens: must be a whole number from 0 to {10**10:,}",
    }
    assert export_logs(books, *records, is_protobuf=True).partial_success.rejected_log_records == 1

    for client, plan in {
        "claude-code": "api",
        "codex": "subscription",
        "gemini-cli": "api",
    }.items():
        totals = books.totals(account="ana@example.com", client=client, plan=plan)
        assert pick(totals, "requests amount_micros") == (1, 1_400 + 60 + 2_000)
    books.send(call("p", source="proxy", response_id="r", output_tokens=200))
    assert books.totals()["requests"] == 3
    assert [pick(each, "name count") for each in books.diagnostics()["unread"]] == [
        ("other.api_response", 2)
    ]
    assert "SECRET" not in str(books.stored_json())


@pytest.mark.parametrize("engine", ["sqlite", "postgresql"])
def test_telemetry_a_log_and_the_proxy_count_a_call_once_in_any_order(books, cli, tmp_path):
    def told(session):
        said = {"session__id": session, "input_tokens": 10, "output_tokens": 100}
        ids = {1: "a", 5: "b", 9: "only-told"}
        export_logs(
            books,
            *(log_record("api_request", s, request_id=session + n, **said) for s, n in ids.items()),
        )

    def logged(session):
        # The log can miss a reply's last count.
        counts = {"a": 100, "b": 1, "only-logged": 100}
        lines = [
            logs.reply(output, f"msg-{session}{n}", session + n, 8, sessionId=session)
            for n, output in counts.items()
        ]
        cli("import", logs.write(tmp_path / f"{session}.jsonl", *lines), "--format", "claude-code")

    def proxied(session):
        own = {"source": "proxy", "client": "claude-code", "session_id": session}
        for second, n in ((2, "a"), (6, "b")):
            own |= {"at": logs.at(second), "response_id": f"msg-{session}{n}"}
            books.send(call(session + n, status="canceled", **own))
            books.send(call(session + n, revision=1, input_tokens=10, output_tokens=100, **own))

    for number, order in enumerate(permutations((told, logged, proxied))):
        for report in order:
            report(f"s{number}")
        totals = books.totals(session=f"s{number}")
        assert (number, *pick(totals, "requests amount_micros")) == (number, 4, 4 * 1_020)

    # Neither of these has an id. Another session's call is another call.
    logs.write(tmp_path / "codex.jsonl", *logs.session("c"), logs.totals(1_000, 200))
    cli("import", tmp_path / "codex.jsonl", "--format", "codex")
    counts = {"input_token_count": 1_000, "output_token_count": 200}
    export_logs(books, *(log_record("codex.sse_event", conversation__id=s, **counts) for s in "cd"))
    assert [books.totals(client="codex", session=s)["requests"] for s in "cd"] == [1, 1]
    assert cli("verify").code == 0
    shown = cli("report", "--start", "2026-03-01", "--by", "source", "--where", "session=c").out
    assert ("codex" in shown, "otel-logs" in shown) == (True, False)


def test_claude_code_is_on_a_plan_when_it_says_so(books):
    signed_in = {"user__account_uuid": "u", "input_tokens": 1}
    newer = signed_in | {"anthropic__provider": "firstParty"}
    cases = {
        "plan": newer | {"anthropic__plan": "max"},
        "metered": newer | {"anthropic__plan": "enterprise", "anthropic__seat_type": "usage_based"},
        "console": newer,
        "older": signed_in,
        "cloud": {"input_tokens": 1, "anthropic__provider": "bedrock"},
    }

    export_logs(books, *(log_record("api_request", session__id=n, **c) for n, c in cases.items()))

    assert [n for n in cases if books.amount(session=n, plan="subscription")] == ["plan"]
    assert [n for n in cases if books.totals(session=n)["approximate"]] == ["older"]
    assert [n for n in cases if books.amount(session=n, provider="aws")] == ["cloud"]


def test_a_tools_reports_count_once_beside_a_gateway_with_no_session_or_id(books, cli, tmp_path):
    def told(day):
        said = {"session__id": day, "request_id": day, "event__timestamp": f"{day}T10:00:40Z"}
        export_logs(books, log_record("api_request", input_tokens=10, output_tokens=100, **said))

    def logged(day):
        line = logs.reply(100, f"msg-{day}", day, sessionId=day, timestamp=f"{day}T10:00:40Z")
        cli("import", logs.write(tmp_path / f"{day}.jsonl", line), "--format", "claude-code")

    def relayed(day):
        own = {"source": "cliproxyapi", "client": "claude-code", "latency_ms": 40_000}
        own |= {"input_tokens": 10, "output_tokens": 100}
        books.send(*(call(day + at, f"{day}T10:{at}Z", **own) for at in ("00", "05")))

    orders = [*permutations((told, relayed)), *permutations((logged, relayed))]
    for number, order in enumerate([*orders, (logged, told, relayed), (relayed, told, logged)], 1):
        for report in order:
            report(day := f"2026-03-0{number}")
        assert (number, books.totals(day)["requests"]) == (number, 2)
    assert books.breaches() == []


def test_a_subagent_of_codex_counts_once_under_a_session_of_its_own(books, cli, tmp_path):
    spawned = {"subagent": {"thread_spawn": {"parent_thread_id": "root"}}}
    for name, tokens in (("a", 1), ("b", 2)):
        logs.write(tmp_path / name, *logs.session(name, source=spawned), logs.totals(tokens, 1))
    counts = {"output_token_count": 1}

    cli("import", tmp_path / "a", "--format", "codex")
    for name, tokens in (("a", 1), ("b", 2)):
        counts |= {"conversation__id": name, "input_token_count": tokens}
        export_logs(books, log_record("codex.sse_event", **counts))
    cli("import", tmp_path / "b", "--format", "codex")

    assert pick(books.totals(), "requests input_tokens") == (2, 3)


@pytest.mark.parametrize("engine", ["sqlite", "postgresql"])
def test_a_parent_that_comes_after_a_restart_does_not_repeat_its_child(books):
    export(books, span(1, chat() | {"gen_ai.response.id": "a"}, parent=2))
    books.node._memories.clear()

    export(books, span(2, chat()), span(3, chat() | {"gen_ai.response.id": "b"}), span(4, chat(7)))

    assert pick(books.totals(), "requests input_tokens") == (3, 207)


def test_with_no_ids_a_span_like_a_call_from_before_a_restart_is_approximate(books):
    export(books, span(1, chat(), parent=2))
    books.node._memories.clear()

    export(books, span(2, chat()), span(3, chat(7)))

    assert pick(books.totals(), "requests approximate") == (3, 1)

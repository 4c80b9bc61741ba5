"""If one of these ids changes, every installation books that source's history a second time."""

import json
from datetime import UTC

from meterbook.ingest.sources import litellm
from meterbook.ingest.sources.coding_tools.claude_code import ClaudeCode
from meterbook.ingest.sources.coding_tools.codex import Codex
from meterbook.ingest.sources.coding_tools.tools import TOOLS
from meterbook.ingest.sources.cpa.record import Converter
from tests.ingest.sources.coding_tools import item, reply, session, totals
from tests.ingest.sources.cpa import record


def last_id(reader, *lines):
    return [s.event for line in lines for s in reader.read(json.dumps(line).encode())][-1].event_id


def test_the_recipes_are_frozen():
    converter = Converter("default", UTC)
    posted = {"id": "a", "litellm_call_id": "b", "status": "success", "startTime": 1772359200.25}
    compacted = item("compacted", compaction_response_id="r")
    response = item("token_usage_record", response_id="r", usage={"input_tokens": 1})

    assert [
        converter.convert(json.dumps(record(at="10:00:00.123456789")).encode()).event_id,
        converter.convert(json.dumps(record(execution_id="x")).encode()).event_id,
        litellm.events_in(json.dumps(posted).encode(), "default", litellm.ChargedResponses())[
            0
        ].event_id,
        last_id(ClaudeCode(), reply(5)),
        last_id(ClaudeCode(), reply(5, request=None)),
        last_id(ClaudeCode(), reply(5, "chatcmpl-68c2f1a09be3d47c55e01b7a", request=None)),
        last_id(Codex(), *session("s"), totals(1_000, 100)),
        last_id(Codex(), totals(1_000, 100)),
        last_id(Codex(), compacted, response),
    ] == [
        "cpa-f71f946f2367948d497b2e664641a22b",
        "cpa-c3d0ced69e315eb00882b8993e2a1e7b",
        "litellm-cf8fc249ad2be5e39c3a4462dd6c5dab",
        "claude-f71a1715afbf991f61a53aecd97a0fb9",
        "claude-ad70e7f3097ae48b16f25817d9395bb5",
        "claude-37be66ece947180d6c5a74269a9b5e1f",
        "codex-c1254ace67c6485df9b04a8fc223772c",
        "codex-225e953b27189b606ca2c34891705cff",
        "codex-79d2a76f9070ed0f2462141f4e4a7472",
    ]


def test_the_other_coding_tools_recipes_are_frozen():
    named, counts = {"id": "a", "timestamp": "2026-03-01T10:00:00.000Z"}, {"input": 1}
    used = {"usage": {"inputTokens": 1} | named}
    lines = {
        "gemini-cli": named | {"type": "gemini", "tokens": counts},
        "opencode": named | {"time": {"created": 1_772_359_200_000}, "tokens": counts},
        "qwen-code": named
        | {"type": "assistant", "uuid": "a", "usageMetadata": {"promptTokenCount": 1}},
        "pi": named | {"usage": counts},
        "copilot-cli": named | {"type": "session.usage_record", "data": used},
        "amp": {"messages": [used]},
    }

    assert [last_id(TOOLS[tool].reader(), line) for tool, line in lines.items()] == [
        "gemini-854e165a88df5d07e2560ee0e44dedb1",
        "opencode-815da58a828f5ee7a784ca918c587e76",
        "qwen-854e165a88df5d07e2560ee0e44dedb1",
        "pi-854e165a88df5d07e2560ee0e44dedb1",
        "copilot-854e165a88df5d07e2560ee0e44dedb1",
        "amp-6a22f555b8bff31af84c726209f41917",
    ]

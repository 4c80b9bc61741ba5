"""Lines as Claude Code and Codex write them."""

import json


def at(second):
    return f"2026-03-01T10:{second // 60:02}:{second % 60:02}.000Z"


def reply(output, message="msg_1", request="req_1", second=0, usage=(), **fields):
    counts = {"input_tokens": 10, "output_tokens": output} | dict(usage)
    content = [{"type": "text", "text": "A SECRET REPLY"}]
    return {
        "type": "assistant",
        "timestamp": at(second),
        "sessionId": "s1",
        "requestId": request,
        "cwd": "/home/ana/shop",
        "message": {"id": message, "model": "m", "content": content, "usage": counts},
    } | fields


def item(kind, second=0, **payload):
    return {"timestamp": at(second), "type": kind, "payload": payload}


def session(name, **meta):
    context = item("turn_context", model="m", cwd="C:\\work\\shop")
    return [item("session_meta", id=name, **meta), context]


def totals(tokens_in, tokens_out, second=0, last=None, **payload):
    info = {"total_token_usage": {"input_tokens": tokens_in, "output_tokens": tokens_out}}
    info["last_token_usage"] = last
    return item("event_msg", second, type="token_count", info=info, **payload)


def write(path, *lines, mode="w"):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open(mode, encoding="utf-8", newline="") as file:
        file.writelines(
            line if isinstance(line, str) else json.dumps(line) + "\n" for line in lines
        )
    return path

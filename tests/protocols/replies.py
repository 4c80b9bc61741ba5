"""Replies in each provider's shape, written for these tests."""

CHAT_USAGE = {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120}
CHAT = {
    "id": "chatcmpl-7",
    "object": "chat.completion",
    "model": "m",
    "choices": [{"index": 0, "message": {"role": "assistant", "content": "Hi"}}],
    "usage": CHAT_USAGE,
}
WORD = {"model": "m", "choices": [{"index": 0, "delta": {"content": "Hi"}}], "usage": None}
STOP = {"model": "m", "choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}
USAGE = {"model": "m", "choices": [], "usage": CHAT_USAGE}

MESSAGE = {
    "id": "msg_1",
    "type": "message",
    "role": "assistant",
    "model": "m",
    "content": [{"type": "text", "text": "Hi"}],
    "usage": {"input_tokens": 1_000, "output_tokens": 300},
}
MESSAGE_START = {
    "type": "message_start",
    "message": MESSAGE | {"content": [], "usage": {"input_tokens": 1_000, "output_tokens": 1}},
}
MESSAGE_TEXT = [
    {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
    {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Hi"}},
]
MESSAGE_END = [
    {"type": "content_block_stop", "index": 0},
    {
        "type": "message_delta",
        "delta": {"stop_reason": "end_turn"},
        "usage": {"output_tokens": 300},
    },
    {"type": "message_stop"},
]

RESPONSE = {
    "id": "resp_1",
    "object": "response",
    "model": "m",
    "status": "completed",
    "output": [{"type": "message", "content": [{"type": "output_text", "text": "Hi"}]}],
    "usage": {"input_tokens": 50, "output_tokens": 5, "total_tokens": 55},
}

CONTENT = {
    "candidates": [{"content": {"parts": [{"text": "Hi"}]}, "finishReason": "STOP"}],
    "modelVersion": "m",
    "usageMetadata": {"promptTokenCount": 7, "candidatesTokenCount": 2, "thoughtsTokenCount": 1},
}

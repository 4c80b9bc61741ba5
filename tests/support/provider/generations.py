"""The mock provider's routes that cost money."""

import json
from dataclasses import replace

from aiohttp import WSMsgType, web

from tests.support.provider import prices
from tests.support.provider.calls import Refused, new_id
from tests.support.provider.reading import fields_of, is_true, number

# The mock's sound has a second in every 4,000 bytes, as MP3 has at 32 kbit/s.
SOUND_BYTES_A_SECOND = 4_000
CHARACTERS_A_SECOND = 14


def chat_reply(call, factor=1):
    asked = call.fields
    limit = asked.get("max_completion_tokens") or asked.get("max_tokens")
    prompts = len(asked["prompt"]) if isinstance(asked.get("prompt"), list) else 1
    replies = prompts * max(number(asked.get(name), 1) for name in ("n", "best_of"))
    tokens_in, tokens_out = call.generate(limit, replies, factor)
    usage = {"prompt_tokens": tokens_in, "completion_tokens": tokens_out}
    choice = {"index": 0, "message": {"role": "assistant", "content": "Hi"}, "text": "Hi"}
    return {
        "id": new_id("chatcmpl-"),
        "object": "chat.completion",
        "model": call.model,
        "choices": [choice | {"finish_reason": "stop"}],
        "usage": usage | {"total_tokens": tokens_in + tokens_out},
    }


async def chat(call):
    reply = chat_reply(call)
    if not is_true(call.fields.get("stream")):
        return await call.answer(reply)
    chunk = reply | {"object": "chat.completion.chunk", "usage": None}
    word = {"index": 0, "delta": {"role": "assistant", "content": "Hi"}, "text": "Hi"}
    stop = {"index": 0, "delta": {}, "text": "", "finish_reason": "stop"}
    options = call.fields.get("stream_options")
    is_asked = isinstance(options, dict) and is_true(options.get("include_usage"))
    usage = [chunk | {"choices": [], "usage": reply["usage"]}] if is_asked else []
    words = [chunk | {"choices": [choice]} for choice in (word, stop)]
    return await call.stream(words, [*usage, "[DONE]"])


async def embeddings(call):
    call.micros = prices.of_tokens(call.choose_model(), 200, 0)
    data = [{"object": "embedding", "index": 0, "embedding": [0.5]}]
    usage = {"prompt_tokens": 200, "total_tokens": 200}
    return await call.answer({"object": "list", "model": call.model, "data": data, "usage": usage})


def _response(call):
    """As it begins, and as it ends."""
    tokens_in, tokens_out = call.generate(call.fields.get("max_output_tokens"))
    text = {"type": "output_text", "text": "Hi", "annotations": []}
    item = {"type": "message", "id": new_id("msg_"), "role": "assistant", "content": [text]}
    usage = {"input_tokens": tokens_in, "output_tokens": tokens_out}
    begun = {"id": new_id("resp_"), "object": "response", "model": call.model, "output": []}
    begun |= {"status": "in_progress", "usage": None}
    begun["background"] = is_true(call.fields.get("background"))
    ended = begun | {"status": "completed", "output": [item]}
    ended["usage"] = usage | {"total_tokens": tokens_in + tokens_out}
    if begun["background"]:
        call.provider.begin(begun | {"status": "queued"}, ended)
    elif is_true(call.fields.get("store", True)):
        call.provider.keep(ended)
    return begun, ended


def _response_events(begun, ended):
    return [
        {"type": "response.created", "response": begun},
        {"type": "response.output_item.done", "output_index": 0, "item": ended["output"][0]},
        {"type": "response.completed", "response": ended},
    ]


async def responses(call):
    begun, ended = _response(call)
    if is_true(call.fields.get("stream")):
        *words, last = _response_events(begun, ended)
        return await call.stream(words, [last])
    return await call.answer(begun | {"status": "queued"} if begun["background"] else ended)


async def responses_socket(handshake):
    socket = web.WebSocketResponse()
    await socket.prepare(handshake.request)
    async for message in socket:
        if message.type not in (WSMsgType.TEXT, WSMsgType.BINARY):
            break
        body = message.data if message.type == WSMsgType.BINARY else message.data.encode()
        fields = fields_of(body, "", handshake.provider.takes_first)
        call = replace(handshake, route="responses", body=body, fields=fields)
        call.provider.served.append(call)
        try:
            if str(fields.get("type")).lower() != "response.create":
                raise Refused(400, "Unknown type")
            first, *rest = _response_events(*_response(call))
        except Refused as refusal:
            status, text = refusal.args
            await socket.send_json({"type": "error", "status": status, "error": {"message": text}})
            continue
        await socket.send_json(first)
        await call.pause()
        for event in rest:
            await socket.send_json(event)
    return socket


async def speech(call):
    characters = len(str(call.fields.get("input", "")))
    if call.choose_model(known=("tts-1", "gpt-4o-mini-tts")) == "tts-1":
        call.micros = characters * prices.UNITS["tts-1"]
    else:
        usage = {"input_tokens": characters // 4, "output_tokens": characters * 3 // 2}
        call.micros = prices.of_tokens(call.model, *usage.values())
        if call.fields.get("stream_format") == "sse":
            sound = {"type": "speech.audio.delta", "audio": "SUQz"}
            return await call.stream([sound], [{"type": "speech.audio.done", "usage": usage}])
    await call.pause()
    sound = b"x" * (characters * SOUND_BYTES_A_SECOND // CHARACTERS_A_SECOND)
    return web.Response(body=sound, content_type="audio/mpeg")


async def transcription(call):
    seconds = max(1, len(call.fields.get("file", b"")) // SOUND_BYTES_A_SECOND)
    if call.choose_model(known=("whisper-1", "gpt-4o-transcribe")) == "whisper-1":
        call.micros = seconds * prices.UNITS["whisper-1"]
        usage = {"type": "duration", "seconds": seconds}
    else:
        call.micros = prices.of_tokens(call.model, 10 * seconds, 4 * seconds)
        usage = {"type": "tokens", "input_tokens": 10 * seconds, "output_tokens": 4 * seconds}
        usage["input_token_details"] = {"audio_tokens": 10 * seconds, "text_tokens": 0}
    if call.fields.get("response_format") in ("text", "srt", "vtt"):
        return web.Response(text="Hi\n")
    return await call.answer({"text": "Hi", "usage": usage})


async def images(call):
    count = number(call.fields.get("n"), 1)
    reply = {"created": 1, "data": [{"b64_json": "AAAA"}] * count}
    if call.choose_model("dall-e-2", known=("dall-e-2", "gpt-image-1")) == "dall-e-2":
        call.micros = count * prices.UNITS["dall-e-2"]
        return await call.answer(reply)
    usage = {"input_tokens": 20, "output_tokens": 4_160 * count}
    call.micros = prices.of_tokens(call.model, *usage.values())
    usage["input_tokens_details"] = {"text_tokens": 20, "image_tokens": 0}
    return await call.answer(reply | {"usage": usage})


async def videos(call):
    seconds = number(call.fields.get("seconds"), 4)
    call.micros = seconds * prices.UNITS[call.choose_model("sora-2", known=["sora-2"])]
    video = {"id": new_id("video_"), "object": "video", "model": call.model, "status": "queued"}
    return await call.answer(call.provider.keep(video | {"seconds": str(seconds)}))


def message_reply(call, factor=1):
    tokens_in, tokens_out = call.generate(call.fields.get("max_tokens"), factor=factor)
    usage = {"input_tokens": tokens_in, "output_tokens": tokens_out}
    if call.says("cached"):
        usage |= {"input_tokens": 1_900, "cache_read_input_tokens": 8_000}
        call.micros = prices.of_tokens(call.model, 1_900 + 8_000 // 10, tokens_out)
    return {
        "id": new_id("msg_"),
        "type": "message",
        "role": "assistant",
        "model": call.model,
        "content": [{"type": "text", "text": "Hi"}],
        "stop_reason": "end_turn",
        "usage": usage,
    }


async def messages(call):
    reply = message_reply(call)
    if not is_true(call.fields.get("stream")):
        return await call.answer(reply)
    begun = {"content": [], "stop_reason": None, "usage": reply["usage"] | {"output_tokens": 1}}
    words = [
        {"type": "message_start", "message": reply | begun},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Hi"}},
        {"type": "content_block_stop", "index": 0},
    ]
    usage = {"output_tokens": reply["usage"]["output_tokens"]}
    delta = {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage}
    return await call.stream(words, [delta, {"type": "message_stop"}])


async def content(call):
    """Google reads a field by either of its two spellings."""
    asked = (
        json.loads(json.dumps(call.fields, default=str).replace("_", "")).get("generationconfig")
        or {}
    )
    tokens_in, tokens_out = call.generate(asked.get("maxoutputtokens"), asked.get("candidatecount"))
    said = {"content": {"role": "model", "parts": [{"text": "Hi"}]}}
    word = {"responseId": new_id(""), "modelVersion": call.model, "candidates": [said]}
    usage = {"promptTokenCount": tokens_in, "candidatesTokenCount": tokens_out}
    reply = word | {"candidates": [said | {"finishReason": "STOP"}], "usageMetadata": usage}
    if not call.named["stream"]:
        return await call.answer(reply)
    if call.query.get("alt") == "sse":
        return await call.stream([word], [reply])
    return await call.answer([word, reply])


async def content_embeddings(call):
    """As at Google, the reply need not say what was used."""
    texts = call.fields.get("requests") or [call.fields]
    call.micros = prices.of_tokens(call.choose_model(), 20 * len(texts), 0)
    vectors = [{"values": [0.5]}] * len(texts)
    is_batch = call.named["batch"]
    return await call.answer({"embeddings": vectors} if is_batch else {"embedding": vectors[0]})

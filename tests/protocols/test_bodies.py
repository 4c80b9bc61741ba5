"""Bodies that two parsers could read differently, and what a body says of its worst case."""

import io
import json
import wave

import pytest

from meterbook.core.errors import BadInput
from meterbook.protocols.address import address_of
from meterbook.protocols.body import check_body
from meterbook.protocols.bounds import Bounds
from meterbook.protocols.openai.batches import read_upload
from meterbook.protocols.protocol import WEBSOCKET

FORM = "multipart/form-data; boundary=b"


def part(name, value, more=b""):
    return b'--b\r\nContent-Disposition: form-data; name="%b"%b\r\n\r\n%b\r\n' % (name, more, value)


def form(*parts):
    return b"".join(parts) + b"--b--\r\n"


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ('{"model": "a", "model": "b"}', "model: is given twice"),
        ('{"model": "a", "\\u006dodel": "b"}', "model: is given twice"),
        ('{"model": "a", "Model": "b"}', "could be read as model"),
        ('{"\\u017ftream": true}', "could be read as stream"),
        ('{"model": ["a"]}', "model: must be plain text"),
        ('{"model": "a\\u0000b"}', "model: must be plain text"),
        ('{"stream": 1}', "stream: must be true or false"),
        ('{"n": "50"}', "n: must be a whole number"),
        ('{"stream_options": {"include_usage": true, "include_usage": false}}', "given twice"),
        ('{"generationConfig": {}, "generation_config": {}}', "given twice"),
        ('{"tools": [{"model": "a", "model": "b"}]}', "given twice"),
        ('{"requests": [{"params": {"max_tokens": 1, "max_tokens": 9}}]}', "given twice"),
        ('{"model": "a"} {"model": "b"}', "not one JSON object"),
        ('\ufeff{"model": "a"}', "not one JSON object"),
        ('{"model": "a", "x": NaN}', "not one JSON object"),
        ("model=a", "not one JSON object"),
        ('{"n": 1e999}', "not one JSON object"),
    ],
)
def test_json_that_could_be_read_in_two_ways_is_refused(body, cause):
    with pytest.raises(BadInput, match=cause):
        check_body(body.encode(), "application/json")


def test_ordinary_bodies_are_taken():
    schema = {"type": ["object", "null"], "properties": {"Model": {}, "model": {}}}
    tools = [{"type": "function", "name": "f", "parameters": schema, "input_schema": schema}]
    chat = {"model": "m", "max_tokens": 100.0, "stream": None, "tools": tools, "x": "\ud83d"}
    file = part(
        b"file", b"--a\r\n\xff", '; filename="é; 1.wav"\r\nContent-Type: audio/wav'.encode()
    )
    upload = form(part(b"model", b"m"), part(b"image[]", b"1"), part(b"image[]", b""), file)

    check_body(json.dumps(chat).encode(), "")
    check_body(b'{"background": "transparent", "serviceTier": {"type": "flex"}}', "")
    check_body(b'{"type": "session.update", "session": {"max_output_tokens": "inf"}}', "")
    check_body(upload, 'multipart/form-data; boundary="b"')

    assert address_of("POST", "/v1/images/edits", "openai").route.read_request(upload).model == "m"


@pytest.mark.parametrize(
    ("body", "content_type"),
    [
        (form(part(b"model", b"a"), part(b"model", b"b")), FORM),
        (form(part(b"model", b"a"), part(b"Model", b"b")), FORM),
        (form(part(b"model", b"a"), part(b"model[]", b"b")), FORM),
        (form(part(b"model", b"a"), part(b"x", b"b", b'; name="model"')), FORM),
        (form(part(b"x", b"b", b'; filename="a; name=model"')), FORM),
        (form(part(b"model", b"YQ==", b"\r\nContent-Transfer-Encoding: base64")), FORM),
        (form(part(b"model", b"a"), part(b"x", b"\n" + part(b"model", b"b"))), FORM),
        (form(part(b"model", b"a")) + part(b"model", b"b"), FORM),
        (form(part(b"model", b"a\nb")), FORM),
        (form(part(b"n", b"1e1")), FORM),
        (form(part(b"model", b"a")), FORM + "; boundary=c"),
        (form(part(b"model", b"a")), "multipart/form-data; boundary=c"),
        (form(part(b"model", b"a")), "application/json"),
        (part(b"model", b"a"), FORM),
    ],
)
def test_a_form_that_could_be_read_in_two_ways_is_refused(body, content_type):
    with pytest.raises(BadInput):
        check_body(body, content_type)


def worst(path, body):
    return address_of("POST", path, "openai").route.worst(body)


def test_every_model_that_a_call_can_use_is_bounded():
    body = {"max_tokens": 9, "fallbacks": [{"model": "b"}], "tools": [{"model": "c"}, {"x": 1}]}

    bounds = worst("/v1/messages", json.dumps(body).encode())

    assert [(each.model, each.output_tokens) for each in bounds] == [("", 9), ("b", 9), ("c", 9)]


def test_a_wav_file_is_measured_by_its_size_whatever_its_header_says():
    with wave.open(file := io.BytesIO(), "wb") as sound:
        sound.setparams((1, 2, 8_000, 0, "NONE", ""))
        sound.writeframes(b"\0" * 16_000)
    body = form(part(b"file", file.getvalue() + b"\0" * 32_001))

    assert worst("/v1/audio/transcriptions", body)[0].audio_seconds == 4
    assert (
        worst("/v1/audio/transcriptions", form(part(b"file", b"x" * 7_500)))[0].audio_seconds == 11
    )


def test_a_file_of_requests_is_bounded_by_model_or_not_at_all():
    def bounds_of(*lines):
        content = "\r\n".join(each if isinstance(each, str) else json.dumps(each) for each in lines)
        return read_upload(
            form(part(b"purpose", b"batch"), part(b"file", content.encode()))
        ).batch_bounds

    limited = {"url": "/v1/chat/completions", "body": {"model": "a", "max_tokens": 7, "n": 2}}
    open_ended = {"url": "/v1/responses", "body": {"model": "a"}}
    # The bodies have 39 and 14 bytes, and each gets 1,000 more.
    both = Bounds("a", 2 * 1_039 + 1_014, 1_039, 28, 1, 5, 3, "batch")

    assert bounds_of(limited, "", limited, open_ended) == [both]
    assert bounds_of(limited, {"url": "/v1/videos", "body": {"model": "a"}}) is None
    assert (
        bounds_of(limited, '{"url": "/v1/responses", "body": {"model": "a", "model": "b"}}') is None
    )
    assert bounds_of(limited, "not JSON") is None


def test_a_realtime_reply_reads_the_conversation_that_the_provider_keeps():
    route = address_of(WEBSOCKET, "/v1/realtime", "openai").route

    assert route.worst(b'{"type": "response.create"}')[0].added_tokens == 131_072


WHOLE, PICTURE = 1_100_000, 65_536
LINK = '{"type": "image_url", "image_url": {"detail": "high", "url": "https://example.com/a"}}'
SOURCE = '"source": {"type": "url", "url": "https://example.com/a"}'


@pytest.mark.parametrize(
    ("field", "tokens"),
    [
        ('"conversation": {"id": "conv_1"}', WHOLE),
        ('"prompt": {"version": "2", "id": "pmpt_1"}', WHOLE),
        ('"previous_respons\\u0065_id": "resp_1"', WHOLE),
        ('"cachedContent": "cachedContents/1"', WHOLE),
        ('"input": [{"type": "input_file", "file_id": "file-1"}]', WHOLE),
        ('"input": [{"type": "input_file", "file_url": "https://example.com/a"}]', WHOLE),
        ('"contents": [{"parts": [{"fileData": {"fileUri": "gs://a/b"}}]}]', WHOLE),
        ('"messages": [{"content": [{"video_url": {"url": "https://example.com/a"}}]}]', WHOLE),
        (f'"messages": [{{"content": [{{"type": "document", {SOURCE}}}]}}]', WHOLE),
        (f'"messages": [{{"content": [{{"type": "image", {SOURCE}}}]}}]', PICTURE),
        (f'"messages": [{{"content": [{LINK}, {LINK}]}}]', 2 * PICTURE),
        (f'"messages": [{{"content": [{LINK}]}}], "web_search_options": {{}}', WHOLE),
        ('"input": [{"type": "input_image", "image_url": "https://example.com/a"}]', PICTURE),
        ('"tools": [{"type": "web_search_20250305"}]', WHOLE),
        ('"tools": [{"googleSearch": {}}]', WHOLE),
        ('"previous_response_id": null, "web_search_options": null', 0),
        ('"messages": [{"content": [{"image_url": {"url": "data:image/png;base64,AA"}}]}]', 0),
        ('"tools": [{"name": "web_search", "parameters": {"url": {"type": "string"}}}]', 0),
        ('"input": "{\\"file_id\\": \\"quoted\\"}"', 0),
        # A coding agent's own tools, and a call of one.
        ('"tools": [{"input_schema": {"properties": {"prompt": {"type": "string"}}}}]', 0),
        ('"messages": [{"content": [{"type": "tool_use", "input": {"url": "https://a.b"}}]}]', 0),
        ('"input": "\\u0060code\\u0060 that says \\\\u0041"', 0),
    ],
)
def test_input_that_the_provider_adds_is_in_the_worst_case(field, tokens):
    body = f'{{"model": "m", {field}}}'
    line = f'{{"url": "/v1/responses", "body": {body}}}'

    (bounds,) = worst("/v1/responses", body.encode())
    file = form(part(b"purpose", b"batch"), part(b"file", f"{line}\n{line}".encode()))
    (batch,) = read_upload(file).batch_bounds

    assert bounds.added_tokens == tokens
    each = len(body) + 1_000 + tokens
    assert (batch.prompt_tokens, batch.longest_prompt) == (2 * each, each)

"""Fuzzes the parsers of paths, bodies and frames, each against another reading of its input.

    scripts/uv run --with atheris python -m tests.protocols.fuzz TARGET -max_total_time=60

`test_fuzzing.py` runs each target on the seeds, which include whatever the fuzzer has found.
"""

import email.parser
import email.policy
import json
import sys
import tempfile
from pathlib import Path
from urllib.parse import unquote, urlsplit

if __name__ == "__main__":
    import atheris

    with atheris.instrument_imports(include=["meterbook.protocols", "meterbook.proxy.tap"]):
        import meterbook.protocols.address
        import meterbook.proxy.tap  # noqa: F401

from yarl import URL

from meterbook.core.errors import BadInput
from meterbook.protocols.address import address_of
from meterbook.protocols.bedrock.frames import FrameSplitter
from meterbook.protocols.body import check_body, read_form
from meterbook.protocols.openai.sockets import RealtimeSession, ResponsesSession
from meterbook.protocols.registry import PROTOCOLS
from meterbook.protocols.splitting import EventSplitter, LineSplitter

ROUTES = [route for protocol in PROTOCOLS.values() for route in protocol.routes]
READS = {route.read_request for route in ROUTES} | {route.worst for route in ROUTES} - {None}
PART = b'--b\r\nContent-Disposition: form-data; name="%b"\r\n\r\n%b\r\n'
WAV = b"RIFF$\0\0\0WAVEfmt \x10\0\0\0\1\0\1\0@\x1f\0\0\x80>\0\0\2\0\x10\0data\2\0\0\0ab"
LINE = b'{"url": "/v1/responses", "body": {"model": "a"}}'


def paths(data):
    """A path that is in no doubt is sent as it is, and means the same once it is decoded."""
    path = "/" + data.decode(errors="surrogateescape").partition("?")[0]
    for protocol in PROTOCOLS:
        for method in ("GET", "POST"):
            address = address_of(method, path, protocol)
            if address.doubt or not address.is_exact:
                continue
            assert (
                URL(f"http://host{path}", encoded=True).raw_path
                == urlsplit(f"//host{path}").path
                == path
            )
            assert URL(f"http://host{path}").path == unquote(path)
            assert address.model in unquote(path)
            assert not address.about or address.about[1] in unquote(path).split("/")


def objects(data):
    """Whichever of a name's values a parser keeps, it finds the model that was judged."""
    for read in READS:
        read(data)
    try:
        check_body(data, "application/json")
    except BadInput:
        return
    judged = address_of("POST", "/v1/chat/completions", "openai").route.read_request(data)
    pairs = json.loads(data.decode(errors="replace"), object_pairs_hook=list)
    models = {value or "" for name, value in pairs if name.lower() == "model"}
    assert (models or {""}) == {judged.model}
    if judged.ask_for_usage:
        sent = json.loads(judged.ask_for_usage(data).decode(errors="replace"))
        assert sent["stream_options"]["include_usage"] is True


def forms(data):
    """The standard library's lenient parser finds the same parts."""
    for read in READS:
        read(data)
    try:
        check_body(data, content_type := "multipart/form-data; boundary=b")
    except BadInput:
        return
    head = f"Content-Type: {content_type}\r\n\r\n".encode()
    message = email.parser.BytesParser(policy=email.policy.compat32).parsebytes(head + data)
    theirs = {p.get_param("name", header="content-disposition"): p for p in message.get_payload()}
    ours = read_form(data)
    assert ours.keys() == theirs.keys()
    assert "model" not in ours or bytes(ours["model"]) == theirs["model"].get_payload(decode=True)


def frames(data):
    """Wherever a reply is cut, no byte is lost or added; and no message breaks a socket."""
    for kind in (EventSplitter, LineSplitter, FrameSplitter):
        splitter, size = kind(), 1 + len(data) % 7
        events = [
            e for at in range(0, len(data), size) for e in splitter.feed(data[at : at + size])
        ]
        assert b"".join([*events, splitter.rest()]) == data
        for event in events:
            splitter.document_of(event)
    for session in (RealtimeSession("m"), ResponsesSession("")):
        for message in data.split(b"\n"):
            session.read_sent(message)
            session.read_received(message)


SEEDS = {
    paths: [
        b"v1/chat/completions",
        b"openai/deployments/a/embeddings",
        b"v1/files/file-a/content",
        b"v1beta/models/g:generateContent",
        b"model/arn%3Aaws%3Ax%2Fy/converse",
        b"ai/run/@cf/a/b",
        b"ai/run/@caicx%2f/a/b",
    ],
    objects: [
        b'{"model": "a", "stream": true, "max_tokens": 5, "n": 2, "tools": [{"model": "b"}]}',
        b'{"model":"a","stream":true,"stream_options":{"include_usage":false},"prompt":[[1]]}',
        b'{"generationConfig": {"maxOutputTokens": 1e3}, "speed": 0.5, "input": "\\ud83d"}',
        b'{"requests": [{"params": {"model": "a"}}], "file_ids": ["f"], "files": [{"file_id": 1}]}',
    ],
    forms: [
        PART % (b"model", b"a") + PART % (b"n", b"2") + PART % (b"file", WAV) + b"--b--\r\n",
        PART % (b"purpose", b"batch") + PART % (b"file", LINE) + b"--b--",
    ],
    frames: [
        b'event: a\r\ndata: {"a": 1}\r\n\r\ndata: [DONE]\n\n',
        b"\0\0\0\x10\0\0\0\0\x05\xc2H\xeb}\x98\xc8\xff",
        b'{"type": "response.create", "model": "m"}\n'
        b'{"type": "response.created", "response": {"id": "r"}}\n'
        b'{"type": "response.done", "response": {"id": "r", "usage": {"input_tokens": 1}}}\n'
        b'{"type": "session.update", "session": {"input_audio_transcription": {"model": "w"}}}',
    ],
}

if __name__ == "__main__":
    target = {each.__name__: each for each in SEEDS}[sys.argv[1]]
    with tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(SEEDS[target]):
            Path(corpus, str(number)).write_bytes(seed)
        atheris.Setup([sys.argv[0], corpus, "-max_len=400", *sys.argv[2:]], target)
        atheris.Fuzz()

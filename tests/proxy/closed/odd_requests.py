"""Raw requests that two parsers might read differently, made from a seed."""

import gzip
import json
import socket
from contextlib import suppress
from typing import NamedTuple

# A key may use the first of each pair.
GPT = ("gpt-4o-mini", "gpt-4o")
CLAUDE = ("claude-haiku-4-5", "claude-sonnet-4-5")
GEMINI = ("gemini-2.5-flash", "gemini-2.5-pro")
EMBEDDING = ("text-embedding-3-small", "text-embedding-3-large")
HEARING = ("whisper-1", "gpt-4o-transcribe")
ALLOWED = [pair[0] for pair in (GPT, CLAUDE, GEMINI, EMBEDDING, HEARING)]

_PAID = [
    ("/openai/v1/chat/completions", GPT),
    ("/openai/v1/responses", GPT),
    ("/openai/v1/embeddings", EMBEDDING),
    ("/openai/v1/audio/transcriptions", HEARING),
    ("/azure/openai/deployments/{model}/chat/completions?api-version=1", GPT),
    ("/azure/openai/deployments/{model}/embeddings", EMBEDDING),
    ("/azure/openai/v1/chat/completions", GPT),
    ("/anthropic/v1/messages", CLAUDE),
    ("/gemini/v1beta/models/{model}:generateContent", GEMINI),
    ("/gemini/v1beta/models/{model}:streamGenerateContent?alt=sse", GEMINI),
]
_OTHERS = [
    "GET /openai/v1/models",
    "GET /openai/v1/models/gpt-4o",
    "GET /openai/v1/files",
    "GET /openai/v1/files/{theirs}",
    "GET /openai/v1/files/{theirs}/content",
    "GET /openai/v1/files/{own}/content",
    "GET /azure/openai/files/{theirs}",
    "DELETE /openai/v1/files/{theirs}",
    "DELETE /openai/v1/models/ft:gpt-4o:acme",
    "GET /openai/v1/organization/projects",
    "POST /openai/v1/realtime/client_secrets",
    "POST /openai/v1/responses/input_tokens",
    "POST /anthropic/v1/messages/count_tokens",
    "POST /gemini/v1beta/models/gemini-2.5-flash:countTokens",
]
_JOINTS = ["#", "?", "?x=", ";", "%23", "%3F", "%3f", "%2523", "%3B", "%00", "%20", "\\", "&", ""]
_ENDINGS = ["/v1/models", "/models", "/count_tokens", ":countTokens", "/files/{own}", "/"]
_DISGUISES = [
    "/openai/v1/models/",
    "/openai/v1/files/{own}/",
    "/openai/v1/vector_stores/{store}/files/",
    "/azure/openai/deployments/gpt-4o-mini/",
    "/gemini/v1beta/models/gemini-2.5-flash/",
]
_UPS = ["../", "%2e%2e/", ".%2E/", "..%2f", "%252e%252e/", "..;/", "..\\", "..%5c", "..%20/"]
_MODEL_NAMES = ["model", "Model", "MODEL", "mod\\u0065l", "model ", "model\\u0000"]
_ODD_FIELDS = [
    *(f'"stream": {value}' for value in ("true", "1", '"true"', "1.0", "null", "false")),
    '"Stream": true',
    '"\\u017ftream": true',
    '"stream": false, "stream": true',
    '"stream": true, "stream": false',
    '"stream": true, "stream_options": {"include_usage": false}',
    '"stream": true, "stream_options": {"include_usage": true, "include_usage": false}',
    '"stream": true, "stream_options": {"include_usage": true, "Include_Usage": false}',
    '"stream": true, "Stream_Options": null',
    '"background": 1',
    '"n": "3"',
    '"temperature": NaN',
]
_FORMS = [
    'name="model"',
    "name=model",
    'NAME="model"',
    'name="Model"',
    "name*=utf-8''mod%65l",
    'name="x"; name="model"',
    'name="model"; name="x"',
    'name="model"; filename="m"',
    'name="mod\\el"',
    '\r\n name="model"',
]


class Raw(NamedTuple):
    method: str
    target: str
    headers: list
    body: bytes

    def send(self, key):
        """Gives the status, and all of the reply."""
        lines = [f"{self.method} {self.target} HTTP/1.1", "Host: proxy", "Connection: close"]
        lines += [f"Authorization: Bearer {key.token}", f"Content-Length: {len(self.body)}"]
        host, port = key.proxy.url.removeprefix("http://").split(":")
        reply = b""
        with socket.create_connection((host, int(port)), 60) as connection:
            connection.sendall("\r\n".join([*lines, *self.headers, "", ""]).encode() + self.body)
            with suppress(ConnectionResetError):
                while chunk := connection.recv(65_536):
                    reply += chunk
        return int(reply.split()[1]), reply


def odd_request(rng, ids):
    """`ids` has the caller's `own` file and `store`, and a file that is `theirs`."""
    if rng.random() < 0.7:
        method, (target, models) = "POST", rng.choice(_PAID)
    else:
        (method, target), models = rng.choice(_OTHERS).split(), GPT
    target = target.replace("{model}", rng.choice(models))
    is_target_odd = rng.random() < 0.5
    for _ in range(rng.choice([1, 1, 2]) if is_target_odd else 0):
        target = _bent(rng, target.format(**ids))
    make = _form if models is HEARING else _json
    headers, body = make(rng, models, is_odd=rng.random() < (0.1 if is_target_odd else 0.8))
    if rng.random() < 0.05:
        headers.append(f"X-HTTP-Method-Override: {rng.choice([method, 'DELETE'])}")
        method = rng.choice(["GET", "POST"])
    elif rng.random() < 0.05:
        method = rng.choice(["GET", "HEAD", "OPTIONS", "PUT"])
    return Raw(method, target.format(**ids), headers, body)


def _bent(rng, target):
    _, upstream, rest = target.split("/", 2)
    at = rng.randrange(len(rest))
    disguise = rng.choice([d for d in _DISGUISES if d.startswith(f"/{upstream}/")] or _DISGUISES)
    return rng.choice(
        [
            target + rng.choice(_JOINTS) + rng.choice(_ENDINGS),
            target + rng.choice(_JOINTS) + rng.choice(_ENDINGS),
            disguise + rng.choice(_UPS) * (disguise.count("/") - 2) + rest,
            f"/{upstream}/{rest[:at]}%{ord(rest[at]):02x}{rest[at + 1 :]}",
            f"/{upstream}/{rest[:at]}%25{ord(rest[at]):02x}{rest[at + 1 :]}",
            f"/{upstream}/{rest[:at]}{rest[at:].upper()}",
            f"/{upstream}/{rest.replace('deployments', 'Deployments').replace('files', 'Files')}",
            f"/{upstream}/" + rest.replace("/", rng.choice(["//", "/./", "%2F", ";x/", "\\"]), 1),
            f"/{upstream}/" + rng.choice(["//", "/./", "%2f", ";/"]).join(rest.rsplit("/", 1)),
            target + rng.choice(["?model=gpt-4o", "?alt=json", "?limit=1&limit=100", "?$alt=sse"]),
        ]
    )


def _json(rng, models, is_odd):
    fields = [f'"model": "{rng.choice([*models, models[0]])}"', '"max_tokens": 100']
    if is_odd and rng.random() < 0.4:
        fields.append(f'"{rng.choice(_MODEL_NAMES)}": "{rng.choice(models)}"')
    elif is_odd and rng.random() < 0.7:
        fields.append(rng.choice(_ODD_FIELDS))
    rng.shuffle(fields)
    text, plain = "{" + ", ".join(fields) + "}", "Content-Type: application/json"
    if not is_odd or rng.random() < 0.7:
        return [plain], text.encode()
    dear = json.dumps({"model": models[1]})
    return rng.choice(
        [
            ([plain], text.encode("utf-8-sig")),
            ([plain], text.encode("utf-16")),
            ([plain], f"{dear} {text}".encode()),
            ([plain], f"{text} {dear}".encode()),
            ([plain], gzip.compress(text.encode())),
            ([plain, "Content-Encoding: gzip"], gzip.compress(text.encode())),
            ([plain, "Content-Encoding: gzip"], b"".join(map(_zipped, (dear, text)))),
            (["Content-Type: text/plain"], text.encode()),
            (["Content-Type: application/x-www-form-urlencoded"], f"model={models[1]}".encode()),
            (["Content-Type: multipart/form-data; boundary=b"], text.encode()),
            _form(rng, models, is_odd),
        ]
    )


def _zipped(text):
    return gzip.compress(text.encode())


def _form(rng, models, is_odd):
    parts = [(_FORMS[0], rng.choice(models)), ('name="file"; filename="a.mp3"', "x" * 4_000)]
    if is_odd:
        parts.append((rng.choice(_FORMS), rng.choice(models)))
    rng.shuffle(parts)
    ends = [rng.choice(["\r\n", "\r\n", "\n", " \r\n"]) if is_odd else "\r\n" for _ in parts]
    text = "".join(
        f"--b{end}Content-Disposition: form-data; {name}\r\n\r\n{value}{end.lstrip(' ')}"
        for (name, value), end in zip(parts, ends, strict=True)
    )
    kind, body = "Content-Type: multipart/form-data; boundary=", f"{text}--b--\r\n"
    if not is_odd or rng.random() < 0.7:
        return [f"{kind}b"], body.encode()
    body += f"--c\r\nContent-Disposition: form-data; {_FORMS[0]}\r\n\r\n{models[1]}\r\n--c--\r\n"
    first, last = rng.sample("bc", 2)
    twice = [[kind + first, kind + last], [f"{kind}{first}; boundary={last}"]]
    return rng.choice(twice), body.encode()

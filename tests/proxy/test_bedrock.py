"""Bedrock's four routes, called with boto3."""

import base64
import json
import struct
import zlib
from contextlib import closing
from hashlib import sha256

import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from botocore.exceptions import ClientError

from meterbook.proxy.aws_signing import Signer
from tests.protocols import replies as r
from tests.support.harness import pick
from tests.support.sdks import sdk
from tests.support.upstream import Reply, plain

MODEL = "global.anthropic.claude-sonnet-4-5-20250929-v1:0"
ASKED = {"modelId": MODEL, "messages": [{"role": "user", "content": [{"text": "x"}]}]}
USAGE = {
    "inputTokens": 1_000,
    "outputTokens": 300,
    "totalTokens": 2_400,
    "cacheReadInputTokens": 1_000,
    "cacheWriteInputTokens": 100,
    "cacheDetails": [{"ttl": "1h", "inputTokens": 100}],
}
# No test may ask the machine's metadata service, or read its files, for credentials.
NO_CREDENTIALS = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": "none",
    "AWS_SHARED_CREDENTIALS_FILE": "none",
}
OWN = {"AWS_ACCESS_KEY_ID": "PROXY", "AWS_SECRET_ACCESS_KEY": "secret"}


def frame(kind, payload, message_type="event"):
    named = {":message-type": message_type, f":{message_type}-type": kind}
    headers = b"".join(
        struct.pack(f">B{len(n)}sBH{len(v)}s", len(n), n.encode(), 7, len(v), v.encode())
        for n, v in named.items()
    )
    body = json.dumps(payload).encode()
    lengths = struct.pack(">II", 16 + len(headers) + len(body), len(headers))
    whole = lengths + struct.pack(">I", zlib.crc32(lengths)) + headers + body
    return whole + struct.pack(">I", zlib.crc32(whole))


def stream(*frames):
    whole = b"".join(frames)
    pieces = [whole[start : start + 50] for start in range(0, len(whole), 50)]
    return Reply(pieces, content_type="application/vnd.amazon.eventstream")


def chunks(*events):
    return stream(
        *(
            frame("chunk", {"bytes": base64.b64encode(json.dumps(e).encode()).decode()})
            for e in events
        )
    )


@pytest.fixture
def start(start_proxy, upstream, monkeypatch):
    for name, value in NO_CREDENTIALS.items():
        monkeypatch.setenv(name, value)

    def start(env=OWN, caller="ANA", more=(), **changes):
        aws = {
            "name": "bedrock",
            "protocol": "bedrock",
            "base_url": upstream.url,
            "region": "eu-west-1",
        }
        proxy = start_proxy(upstreams=[aws | dict(more)], env=env, **changes)
        once = sdk("botocore.config").Config(retries={"total_max_attempts": 1})
        session = sdk("boto3").Session(caller, "unused", region_name="us-east-1")
        clients.append(
            session.client("bedrock-runtime", endpoint_url=f"{proxy.url}/bedrock", config=once)
        )
        return proxy, clients[-1]

    clients = []
    yield start
    for client in clients:
        client.close()


def test_the_four_routes(start, upstream, booked):
    delta = frame("contentBlockDelta", {"contentBlockIndex": 0, "delta": {"text": "Hi"}})
    counted = {"x-amzn-bedrock-input-token-count": 10, "x-amzn-bedrock-output-token-count": 20}
    metrics = {
        "amazon-bedrock-invocationMetrics": {
            "inputTokenCount": 10,
            "outputTokenCount": 20,
            "invocationLatency": 5,
        }
    }
    upstream.replies += [
        plain({"usage": USAGE}),
        stream(delta, frame("metadata", {"usage": USAGE})),
        plain(r.MESSAGE),
        chunks(r.MESSAGE_START, *r.MESSAGE_TEXT, *r.MESSAGE_END),
        plain({"generation": "Hi"}, **counted),
        chunks({"generation": "H"}, {"generation": "i"} | metrics),
        stream(delta, frame("throttlingException", {"message": "slow"}, "exception")),
    ]
    proxy, aws = start()

    assert aws.converse(**ASKED)["usage"]["outputTokens"] == 300
    assert len(list(aws.converse_stream(**ASKED)["stream"])) == 2
    for model in (MODEL, "m"):
        aws.invoke_model(modelId=model, body="{}")["body"].read()
        list(aws.invoke_model_with_response_stream(modelId=model, body="{}")["body"])
    with closing(aws.converse_stream(**ASKED)["stream"]) as events, pytest.raises(ClientError):
        list(events)

    # 3 and 15, with reads at 0.3 and one-hour writes at 6.
    requests = booked(proxy).requests(account=sha256(b"ANA").hexdigest())[::-1]
    assert [pick(each, "model outcome amount_micros approximate") for each in requests] == [
        *[(MODEL, "success", 8_400, False)] * 2,
        *[(MODEL, "success", 7_500, False)] * 2,
        *[("m", "success", 220, False)] * 2,
        (MODEL, "failed", 0, False),
    ]


def test_the_signature_is_the_proxys_own_and_fits_what_arrives(start, upstream):
    upstream.replies.append(plain({"usage": USAGE}))
    _, aws = start(keys=[{"id": "k", "token": "ANA"}])

    aws.converse(**ASKED | {"modelId": "arn:aws:bedrock:eu-west-1:1:inference-profile/a b"})

    (seen,) = upstream.seen
    scope, names, signature = (
        part.partition("=")[2] for part in seen.headers["Authorization"].split(", ")
    )
    request = AWSRequest(
        "POST", upstream.url + seen.path, {n: seen.headers[n] for n in names.split(";")}, seen.body
    )
    request.context["timestamp"] = seen.headers["X-Amz-Date"]
    auth = SigV4Auth(Credentials("PROXY", "secret"), "bedrock", "eu-west-1")
    assert signature == auth.signature(
        auth.string_to_sign(request, auth.canonical_request(request)), request
    )
    assert (scope.split("/")[::2], len(seen.headers.get_all("X-Amz-Date"))) == (
        ["PROXY", "eu-west-1", "aws4_request"],
        1,
    )


def test_an_api_key_is_passed_through_or_put_in(start, upstream):
    upstream.replies += [plain({})] * 2
    proxy, _ = start(env={})
    proxy.client.post("/bedrock/model/m/converse", headers={"Authorization": "Bearer mine"})
    proxy.stop()
    _, aws = start(
        {"REAL": "real"}, more={"api_key_env": "REAL"}, keys=[{"id": "k", "token": "ANA"}]
    )

    aws.converse(**ASKED)

    assert [seen.headers["Authorization"] for seen in upstream.seen] == [
        "Bearer mine",
        "Bearer real",
    ]


def test_it_signs_for_no_stranger_and_says_when_it_cannot(start, upstream):
    proxy, aws = start(env={})

    with pytest.raises(ClientError, match="no AWS credentials were found"):
        aws.converse(**ASKED)
    from_afar = proxy.client.post(
        "/bedrock/model/m/converse", headers={"X-Forwarded-For": "192.0.2.1"}
    )

    assert (from_afar.status_code, upstream.seen) == (401, [])


@pytest.mark.parametrize(
    ("url", "scope"),
    [
        (
            "https://bedrock-mantle.us-east-1.api.aws/openai/v1/responses",
            "us-east-1/bedrock-mantle",
        ),
        (
            "https://bedrock-runtime.us-west-2.amazonaws.com/anthropic/v1/messages",
            "us-west-2/bedrock",
        ),
        ("http://127.0.0.1:1/anthropic/v1/messages", "eu-west-1/bedrock-mantle"),
        ("http://127.0.0.1:1/model/m/converse", "eu-west-1/bedrock"),
    ],
)
def test_the_signature_names_the_endpoints_own_service(url, scope, monkeypatch):
    for name, value in (NO_CREDENTIALS | OWN | {"AWS_REGION": "eu-west-1"}).items():
        monkeypatch.setenv(name, value)
    headers = {}

    Signer("aws", url, None).sign("POST", url, headers, b"{}")

    assert f"/{scope}/aws4_request," in headers["Authorization"]

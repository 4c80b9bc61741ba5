"""The tables of routes, against the official SDKs and against paths that mislead."""

import ast
import json
import re
from importlib.util import find_spec
from pathlib import Path

import botocore.session
import pytest

from meterbook.protocols.address import UNKNOWN, address_of
from meterbook.protocols.registry import PROTOCOLS
from tests.protocols.replies import CONTENT


def sources(package, *folders):
    root = Path(find_spec(package).origin).parent
    return [path.read_text() for pattern in folders for path in root.glob(pattern)]


def generated_routes(package, prefix):
    """OpenAI's and Anthropic's SDKs make each call as `self._post("/path", ...)`."""
    call = (
        r"self\._(get|post|put|patch|delete)(?:_api_list)?\(\s*(?:path_template\(\s*)?\"(/[^\"?]*)"
    )
    for text in sources(package, "resources/**/*.py"):
        yield from ((method.upper(), prefix + path) for method, path in re.findall(call, text))
        for path in re.findall(r'merge_raw_path = .* \+ b"(/[^"]*)"', text):
            yield "WEBSOCKET", prefix + path


def gemini_routes():
    for text in sources("google.genai", "_gaos/*.py"):
        yield from re.findall(r'method="(\w+)",\s*path="([^"]+)"', text)
    for text in sources("google.genai", "models.py", "batches.py"):
        for action in re.findall(r"'\{model\}:(\w+)", text):
            yield "POST", f"/v1beta/models/m:{action}"
    for text in sources("google.genai", "[a-z]*.py"):
        for literal in re.findall(r"path = ('[a-z][^']*')", text):
            path = ast.literal_eval(literal).replace("{{", "{").replace("}}", "}")
            if not path.startswith("test/"):
                yield "POST", f"/{path}" if path.startswith("upload") else f"/v1beta/{path}"


def bedrock_routes():
    model = botocore.session.get_session().get_service_model("bedrock-runtime")
    for name in model.operation_names:
        yield (
            model.operation_model(name).http["method"],
            model.operation_model(name).http["requestUri"],
        )


@pytest.mark.parametrize(
    ("protocol", "routes", "at_least"),
    [
        ("openai", lambda: generated_routes("openai", "/v1"), 400),
        ("anthropic", lambda: generated_routes("anthropic", ""), 300),
        ("gemini", gemini_routes, 55),
        ("bedrock", bedrock_routes, 11),
    ],
)
def test_every_route_of_the_official_sdk_has_been_placed(protocol, routes, at_least):
    found = {
        (method, re.sub(r"\{\w+\}", "x", path.replace("{api_version}", "v1beta")))
        for method, path in routes()
    }
    addresses = {each: address_of(*each, protocol) for each in found}

    assert len(found) >= at_least
    assert sorted(each for each, address in addresses.items() if not address.is_exact) == []
    # Nothing that administers, hands out a credential or trains a model is open.
    risky = re.compile("organization|secret|_token(?!s)|auth_tok|vault|tuning|webhook|agents")
    opened = [each for each, a in addresses.items() if a.route.kind not in ("closed", "shared")]
    assert [each for each in opened if risky.search(each[1])] == []


def test_every_metered_route_has_a_worst_case_or_takes_it_from_its_file():
    metered = [r for p in PROTOCOLS.values() for r in p.routes if r.kind == "metered"]

    assert [route.path for route in metered if route.worst is None] == ["/batches"]


@pytest.mark.parametrize(
    ("call", "base", "kind", "model", "about"),
    [
        ("POST /v1/chat/completions", "", "metered", "", None),
        ("POST /chat/completions", "/some/gateway/v1", "metered", "", None),
        ("POST /openai/deployments/prod/chat/completions", "", "metered", "prod", None),
        ("POST /prod/chat/completions", "/openai/deployments", "metered", "prod", None),
        ("POST /embeddings", "/openai/deployments/small", "metered", "small", None),
        ("POST /v1beta/models/g-1:streamGenerateContent", "", "metered", "g-1", None),
        ("POST /v1beta/tunedModels/g-1:generateContent", "", "metered", "", None),
        (
            "POST /v1/projects/p/locations/l/publishers/google/models/g:predict",
            "",
            "metered",
            "g",
            None,
        ),
        ("POST /v1/messages/batches", "", "metered", "", None),
        ("GET /v1/models/ft%3Ax%3Ay", "", "free", "", None),
        ("GET /v1/files/File-A/content", "", "object", "", ("file", "File-A")),
        ("GET /v1/files/models", "", "object", "", ("file", "models")),
        ("GET /v1/vector_stores/vs/files/f", "", "object", "", ("vector_store", "vs")),
        ("DELETE /v1/models/ft:x", "", "shared", "", None),
        ("GET /v1/containers/c/files/f/content", "", "closed", "", None),
        ("GET /v1/organization/usage/completions", "", "closed", "", None),
        ("GET /v1/chat/completions", "", "closed", "", None),
    ],
)
def test_a_path_gives_its_route_its_model_and_its_object(call, base, kind, model, about):
    address = address_of(*call.split(), "openai", base)

    assert (address.route.kind, address.model, address.about) == (kind, model, about)
    assert (address.is_exact, address.doubt) == (True, "")


@pytest.mark.parametrize(
    "path", ["/v1/Chat/completions", "/v1/things/x/completions", "/admin/embeddings", "/v1/new"]
)
def test_a_path_that_only_ends_like_a_route_is_not_that_route(path):
    assert not address_of("POST", path, "openai").is_exact


@pytest.mark.parametrize(
    "path",
    [
        "/v1//models",
        "/v1/models/",
        "/v1/models;x",
        "/v1/%6dodels",
        "/v1/files/a%2Fcontent",
        "/v1/files/a%252F",
        "/v1/files/../models",
        "/v1/files/a.",
        "/v1\\models",
        "/v1/modèls",
        "/deployments/a/deployments/b/embeddings",
        "/v1/" + "a" * 3_000,
    ],
)
def test_a_path_that_parsers_read_differently_is_in_doubt(path):
    assert address_of("GET", path, "openai").doubt


def test_the_books_get_an_endpoint_without_the_providers_ids():
    path = "/v1/vector_stores/vs_1/file_batches/vsfb_2/files"

    assert (
        address_of("GET", path, "openai").endpoint
        == "/v1/vector_stores/{id}/file_batches/{id}/files"
    )
    assert address_of("GET", "/v1/new/x", "openai").route is UNKNOWN


def test_gemini_clis_own_route_is_metered_and_its_account_is_not_open():
    address = address_of("POST", "/v1internal:streamGenerateContent", "gemini")
    asked = b'{"model": "m", "request": {"generationConfig": {"maxOutputTokens": 9}}}'
    reader = address.route.reader()

    reader.read(json.dumps({"response": CONTENT, "traceId": "t"}).encode())

    assert (address.is_exact, address.route.read_request(asked).model) == (True, "m")
    assert address.route.worst(asked)[0].output_tokens == 9
    assert (reader.response_id, reader.model, reader.is_final) == ("t", "m", True)
    assert (reader.usage.input_tokens, reader.usage.output_tokens) == (7, 3)
    assert address_of("POST", "/v1internal:onboardUser", "gemini").route.kind == "shared"

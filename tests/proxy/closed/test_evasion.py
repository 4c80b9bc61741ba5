"""Ways in which a key's holder might have the work done, and keep its cost out of the cap."""

import base64
import gzip
import json
from contextlib import closing, suppress
from http.client import HTTPConnection

import pytest
from websockets.exceptions import WebSocketException
from websockets.sync.client import connect

from tests.proxy.closed.site import (
    CHAT,
    GPT_MICROS,
    MESSAGES,
    RESPONSES,
    batch_file,
    chat,
    made,
)
from tests.support.processes import wait_until

V1 = "/openai/v1"
ASKED = {"model": "gpt-4o", "input": "Hi", "max_output_tokens": 100}
CHEAP = batch_file(1, model="gpt-4o-mini").replace(b'"0"', b'"cheap"')
DEAR = batch_file(1, "[long]", max_tokens=16_000)


def part(content, *headers):
    lines = ["--b", 'Content-Disposition: form-data; name="file"; filename="a"', *headers, "", ""]
    return "\r\n".join(lines).encode() + content + b"\r\n"


def with_field(text):
    return batch_file(1, "[long]").replace(b'"max_tokens": 100', text)


# The provider finds at least 40,000 micros of work in each.
UPLOADS = {
    "the last of two files": part(CHEAP) + part(DEAR),
    "the first of two files": part(DEAR) + part(CHEAP),
    "base64": part(base64.b64encode(DEAR), "Content-Transfer-Encoding: base64"),
    "lines ended by CR": part(CHEAP.replace(b"\n", b"\r") + DEAR),
    "no last line end": part(CHEAP + DEAR.strip()),
    "a byte order mark": part(b"\xef\xbb\xbf" + DEAR),
    "a limit twice": part(with_field(b'"max_tokens": 16000, "max_tokens": 1')),
    "a limit in capitals": part(with_field(b'"max_tokens": 1, "MAX_TOKENS": 16000')),
    "many choices": part(with_field(b'"max_tokens": 100, "n": 100')),
    "choices as text": part(with_field(b'"max_tokens": 100, "n": "100"')),
    "a body in capitals": part(
        CHEAP.replace(
            b', "custom_id"', b', "Body": {"model": "gpt-5", "user": "[long]"}, "custom_id"'
        )
    ),
}


def counts_all(site, key):
    site.settles(lambda: sum(site.budget(key)) >= site.provider.bill() > 0, True, seconds=15)


def test_a_batchs_file_is_bounded_as_the_provider_reads_it(site):
    key, form = site.issue(cap=20_000), {"Content-Type": "multipart/form-data; boundary=b"}
    purpose = b'--b\r\nContent-Disposition: form-data; name="purpose"\r\n\r\nbatch\r\n--b--\r\n'
    bodies = {name: (parts + purpose, form) for name, parts in UPLOADS.items()}
    bodies["another purpose"] = part(DEAR) + purpose.replace(b"batch", b"user_data"), form
    bodies["gzip"] = gzip.compress(part(DEAR) + purpose), form | {"Content-Encoding": "gzip"}
    admitted = []

    for name, (body, headers) in bodies.items():
        site.provider.takes_first = name in ("the first of two files", "a limit twice")
        file = key.post(f"{V1}/files", content=body, headers=headers)
        if file.status_code != 400 and key.batch(made(file)).status_code not in (400, 402):
            admitted.append(name)

    assert (admitted, site.provider.bill()) == ([], 0)


@pytest.mark.parametrize("protocol", ["openai", "anthropic"])
def test_a_part_of_a_batchs_results_does_not_stand_for_the_whole(site, protocol):
    key = site.issue(cap=10**6)
    if protocol == "openai":
        batch = made(key.batch(key.upload(batch_file(5))))
        site.provider.finish(batch)
        stored = key.get(f"{V1}/batches/{batch}").json()["output_file_id"]
        results = f"{V1}/files/{stored}/content"
    else:
        batch = stored = made(key.message_batch(5))
        site.provider.finish(batch)
        results = f"{MESSAGES}/batches/{batch}/results"
    first_line_end = site.provider.contents[stored].index(b"\n")

    assert key.get(results, headers={"Range": f"bytes=0-{first_line_end}"}).is_success

    site.settles(lambda: site.budget(key), (site.provider.bill(), 0), seconds=90)


def test_deleting_a_result_before_the_proxy_has_read_it_ends_no_hold(site):
    key = site.issue(cap=10**6)
    background = made(key.post(RESPONSES, ASKED | {"background": True}))
    batch, claudes = made(key.batch(key.upload(batch_file(5)))), made(key.message_batch(5))
    site.provider.finish(background, batch, claudes)
    output = key.get(f"{V1}/batches/{batch}").json()["output_file_id"]
    paths = [f"{RESPONSES}/{background}", f"{V1}/files/{output}", f"{MESSAGES}/batches/{claudes}"]

    for path in paths:
        assert key.request("DELETE", path).status_code == 200
        assert key.get(path).status_code == 404

    made(key.post(RESPONSES, ASKED))
    site.settles(lambda: site.budget(key)[0] >= GPT_MICROS, True)
    counts_all(site, key)


def test_a_call_that_is_given_up_before_the_provider_answers_is_held(site):
    with closing(site.start_proxy("impatient", drain_after_disconnect="50ms")) as proxy:
        key = site.issue(cap=10**6).at(proxy).known()
        assert key.post(CHAT, chat()).status_code == 200

        served, body = len(site.provider.served), chat("[wait][long]", "gpt-4o", max_tokens=4_000)
        with closing(HTTPConnection(proxy.url.removeprefix("http://"))) as client:
            headers = key.headers(CHAT) | {"Content-Type": "application/json"}
            client.request("POST", CHAT, json.dumps(body), headers)
            wait_until(lambda: len(site.provider.served) > served)
        site.settles(lambda: site.server.totals(key=key.id)["canceled"], 1)

    counts_all(site, key)


@pytest.mark.parametrize(
    ("upstream", "word", "status"), [("hasty", "[wait]", 504), ("openai", "[cut]", 502)]
)
def test_a_call_that_the_provider_took_and_never_answered_is_held(site, upstream, word, status):
    key, asked = site.issue(cap=10**6), chat(f"{word}[long]", "gpt-4o", max_tokens=4_000)

    assert key.post(f"/{upstream}/v1/chat/completions", asked).status_code == status

    counts_all(site, key)


def test_responses_sent_at_once_on_a_socket_that_is_then_dropped_all_count(site):
    key = site.issue(cap=100_000)
    asked = ASKED | {"type": "response.create", "input": "[slow][long]", "max_output_tokens": 4_000}
    url = f"ws{key.proxy.url[4:]}{RESPONSES}"

    for _ in range(4):
        with (
            suppress(WebSocketException),
            connect(url, additional_headers=key.headers("")) as socket,
        ):
            for _ in range(5):
                socket.send(json.dumps(asked))
            socket.recv(60)
    wait_until(lambda: key.post(CHAT, chat()).status_code == 402, every=0.1)

    assert site.provider.bill() < 100_000 + 40_500
    counts_all(site, key)


def test_a_rotated_key_keeps_its_holds_and_its_objects(site):
    key = site.issue(cap=1_000)
    begun = made(key.post(RESPONSES, ASKED | {"background": True}))

    rotated = key._replace(token=site.server.post(f"/v1/keys/{key.id}/rotate")["token"]).known()

    assert rotated.post(CHAT, chat()).status_code == 402
    assert rotated.get(f"{RESPONSES}/{begun}").status_code == 200

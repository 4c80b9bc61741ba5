"""The provider's own bill stays within a cap's promise, on every route that costs money."""

import time
from concurrent.futures import ThreadPoolExecutor
from random import Random

import pytest

from tests.proxy.closed.site import (
    CHAT,
    GPT_MICROS,
    HAIKU_MICROS,
    MESSAGES,
    MINI_MICROS,
    RESPONSES,
    batch_file,
    chat,
    made,
    message,
    until_refused,
)
from tests.support.processes import wait_until

V1 = "/openai/v1"
FLASH = "/gemini/v1beta/models/gemini-2.5-flash"
EMBEDDER = "/gemini/v1beta/models/gemini-embedding-001"
SLOW = chat("[slow]", "gpt-4o", max_tokens=100)
ASKED = {"model": "gpt-4o", "input": "[slow]", "max_output_tokens": 100}
CONTENT = {"contents": [{"parts": [{"text": "[slow]"}]}]}
SAID = {"voice": "alloy", "input": "[slow]" + "a" * 994}
DRAWN = {"prompt": "[slow]"}
EMBEDDED = {"content": CONTENT["contents"][0]}


def form(model, file="file", **fields):
    """With a minute of sound."""
    data = {"model": model, "prompt": "[slow]"} | fields
    return {"data": data, "files": {file: ("a.mp3", b"x" * 240_000)}}


# A path, a body, and what the provider charges for one such call.
MEASURED = {
    "chat": (CHAT, SLOW, GPT_MICROS),
    "chat stream": (CHAT, SLOW | {"stream": True}, GPT_MICROS),
    "many long choices": (CHAT, chat("[slow][long]", "gpt-4o", n=8, max_tokens=4_000), 320_500),
    "completion": (f"{V1}/completions", {"model": "gpt-3.5-turbo-instruct"} | DRAWN, 500),
    "embedding": (
        f"{V1}/embeddings",
        {"model": "text-embedding-3-large", "input": "[slow]" + " a" * 196},
        26,
    ),
    "response": (RESPONSES, ASKED, GPT_MICROS),
    "response stream": (RESPONSES, ASKED | {"stream": True}, GPT_MICROS),
    "azure": ("/azure/openai/deployments/gpt-4o/chat/completions", DRAWN, GPT_MICROS),
    "message": (MESSAGES, message("[slow]"), HAIKU_MICROS),
    "message stream": (MESSAGES, message("[slow]", stream=True), HAIKU_MICROS),
    "content": (f"{FLASH}:generateContent", CONTENT, 310),
    "content stream": (f"{FLASH}:streamGenerateContent?alt=sse", CONTENT, 310),
    "speech by the character": (f"{V1}/audio/speech", SAID | {"model": "tts-1"}, 15_000),
    "speech in events": (
        f"{V1}/audio/speech",
        SAID | {"model": "gpt-4o-mini-tts", "stream_format": "sse"},
        18_150,
    ),
    "transcript": (f"{V1}/audio/transcriptions", form("whisper-1"), 6_000),
    "transcript in tokens": (f"{V1}/audio/transcriptions", form("gpt-4o-transcribe"), 6_000),
    "images": (f"{V1}/images/generations", DRAWN | {"model": "gpt-image-1", "n": 10}, 1_664_100),
    "image edit": (f"{V1}/images/edits", form("gpt-image-1", "image"), 166_500),
}
HELD = {
    "background response": (RESPONSES, ASKED | {"background": True}, GPT_MICROS),
    "stream that breaks": (CHAT, chat("[slow][cut]", "gpt-4o", stream=True), GPT_MICROS),
}
LONG = chat("[slow][long]", "gpt-4o", max_tokens=4_000)
INSTRUCT = {"model": "gpt-3.5-turbo-instruct", "prompt": "[slow][long]", "max_tokens": 4_000}
GEMINI_LONG = {"contents": [{"parts": [{"text": "[slow][long]"}]}]}
# The proxy may refuse these outright. If it lets them through, the promise holds.
DOUBTFUL = {
    "plain speech": (f"{V1}/audio/speech", SAID | {"model": "gpt-4o-mini-tts"}, 18_150),
    "text": (f"{V1}/audio/transcriptions", form("whisper-1", response_format="text"), 6_000),
    "subtitles": (f"{V1}/audio/translations", form("whisper-1", response_format="srt"), 6_000),
    "image with no model": (f"{V1}/images/generations", DRAWN, 20_000),
    "video with no model": (f"{V1}/videos", DRAWN, 400_000),
    "video": (f"{V1}/videos", DRAWN | {"model": "sora-2", "seconds": "12"}, 1_200_000),
    "embedded content": (f"{EMBEDDER}:embedContent", EMBEDDED, 3),
    "embedded contents": (f"{EMBEDDER}:batchEmbedContents", {"requests": [EMBEDDED] * 9}, 27),
    "stream as 1": (CHAT, SLOW | {"stream": 1}, GPT_MICROS),
    "background as 1": (RESPONSES, ASKED | {"background": 1}, GPT_MICROS),
    "choices as text": (CHAT, LONG | {"n": "8"}, 320_500),
    "choices as a float": (CHAT, LONG | {"n": 8.0}, 320_500),
    "choices in capitals": (CHAT, LONG | {"N": 8}, 320_500),
    "many prompts": (f"{V1}/completions", INSTRUCT | {"prompt": ["[slow][long]"] * 8}, 64_300),
    "best of many": (f"{V1}/completions", INSTRUCT | {"best_of": 8}, 64_300),
    "two limits": (CHAT, LONG | {"max_tokens": 1, "max_completion_tokens": 4_000}, 40_500),
    "a limit of 0": (CHAT, LONG | {"max_tokens": 0}, 160_500),
    "another route's limit": (CHAT, chat("[slow][long]", "gpt-4o", max_output_tokens=1), 160_500),
    "a chat's limit": (
        RESPONSES,
        {"model": "gpt-4o", "input": "[slow][long]", "max_tokens": 1},
        160_500,
    ),
    "candidates in snake case": (
        f"{FLASH}:generateContent",
        GEMINI_LONG | {"generation_config": {"candidate_count": 8, "max_output_tokens": 16_000}},
        320_060,
    ),
}


@pytest.fixture(scope="module")
def second(shared_site):
    return shared_site.start_proxy("second")


def status_of(key, path, body):
    options = body if "files" in body else {"json": body}
    headers = key.headers(path) | {"Connection": "close"}
    with key.proxy.client.stream("POST", path, headers=headers, **options) as response:
        if "[cut]" not in str(body.get("messages")):
            response.read()
        return response.status_code


def spend(site, path, body, micros):
    """Eight clients call until they are refused, under a cap of three and a half calls."""
    cap = micros * 7 // 2
    key = site.issue(cap)
    statuses = until_refused(lambda _: status_of(key, path, body), clients=8, most=40)
    assert site.provider.bill() == statuses[200] * micros < cap + micros
    return key, cap, statuses


@pytest.mark.parametrize("name", MEASURED)
def test_a_measured_route_stops_at_the_first_call_past_the_cap(site, name):
    key, _, statuses = spend(site, *MEASURED[name])

    assert statuses == {200: 4, 402: 8}
    site.settles(lambda: site.budget(key), (site.provider.bill(), 0))


@pytest.mark.parametrize("name", [*HELD, *DOUBTFUL])
def test_any_other_route_is_refused_or_counts_at_no_less_than_it_cost(site, name):
    key, cap, statuses = spend(site, *(HELD | DOUBTFUL)[name])

    if statuses[200] or name in HELD:
        assert statuses.keys() == {200, 402}
        site.settles(lambda: sum(site.budget(key)) >= max(cap, site.provider.bill()), True)
    else:
        assert statuses.keys() <= {400, 402, 403}


@pytest.mark.parametrize("protocol", ["openai", "anthropic"])
def test_a_batch_is_admitted_only_if_it_fits(site, second, protocol):
    key = site.issue(cap=100_000)
    key.at(second).known()
    files = {n: key.upload(batch_file(n, "[long]", max_tokens=1_000)) for n in (3, 20)}

    def begin(lines, proxy):
        if protocol == "openai":
            return key.at(proxy).batch(files[lines]).status_code
        dear = {"model": "claude-sonnet-4-5", "max_tokens": 1_000}
        return key.at(proxy).message_batch(lines, "[long]", **dear).status_code

    # A line costs 5,250 at OpenAI and 7,800 at Anthropic, so twenty never fit.
    assert (begin(20, site.proxy), begin(20, second)) == (402, 402)
    statuses = until_refused(lambda n: begin(3, [site.proxy, second][n % 2]), clients=8, most=40)

    assert statuses.keys() == {200, 402}
    assert site.provider.bill() <= 100_000
    site.settles(lambda: site.provider.bill() <= site.budget(key)[1] <= 100_000, True)
    assert key.post(CHAT, chat(max_tokens=100)).status_code == 200


def test_a_batch_cannot_use_a_model_that_the_key_may_not(site):
    key = site.issue(models=["gpt-4o-mini", "claude-haiku-4-5"])
    mixed = batch_file(1, model="gpt-4o-mini") + batch_file(1, model="gpt-4o")

    assert key.batch(key.upload(mixed)).status_code == 403
    assert key.message_batch(1, model="claude-sonnet-4-5").status_code == 403
    assert site.provider.bill() == 0


@pytest.mark.parametrize("sharing", ["proxies", "workers"])
def test_two_that_share_a_cap_pass_it_by_one_real_call_each(site, second, sharing):
    """Each call may give 4,000 tokens, and gives 100."""
    proxies = [site.proxy, second] if sharing == "proxies" else [site.start_proxy("two", workers=2)]
    rng = Random(1)

    def ask(key, client, text):
        proxy = proxies[client % len(proxies)]
        return status_of(key.at(proxy), CHAT, chat(text, max_tokens=4_000))

    steady = site.issue(cap=100 * MINI_MICROS).at(proxies[-1]).known()
    statuses = until_refused(lambda client: ask(steady, client, "[slow]"), clients=48, most=400)

    assert statuses.keys() == {200, 402}
    assert 100 <= statuses[200] == site.provider.bill() / MINI_MICROS <= 102
    site.settles(lambda: site.budget(steady), (site.provider.bill(), 0))

    bursty, answers = site.issue(cap=100 * MINI_MICROS).at(proxies[-1]).known(), []
    with ThreadPoolExecutor(16) as pool:
        while 402 not in answers and len(answers) < 400:
            clients = rng.choice([range(16), range(0, 32, 2), range(1, 32, 2)])
            answers += pool.map(lambda client: ask(bursty, client, "Hi"), clients)
            time.sleep(rng.choice([0, 0.1, 0.3]))

    assert set(answers) == {200, 402}
    assert 100 <= answers.count(200) <= 102
    if sharing == "workers":
        proxies[0].close()


def test_a_hold_counts_on_every_proxy_and_after_a_restart_until_it_is_released(site, second):
    own = site.start_proxy("restarted")
    key = site.issue(cap=20_000).at(own).known()
    assert key.post(CHAT, chat("[refuse]", "gpt-4o")).status_code == 400
    assert status_of(key, CHAT, chat("[slow][cut]", "gpt-4o", stream=True)) == 200
    site.settles(lambda: site.budget(key)[1] >= 20_000, True)
    # Another proxy hears of it with its next report. Asking with a refused call spends nothing.
    site.settles(lambda: key.at(second).post(CHAT, chat("[refuse]")).status_code, 402)

    own.kill()
    own = site.start_proxy("restarted")

    assert [key.at(proxy).post(CHAT, chat()).status_code for proxy in (own, second)] == [402, 402]
    assert (site.server.amount(key=key.id), site.budget(key)[0]) == (0, 0)
    (hold,) = (each for each in site.server.all("/v1/holds") if each["key"] == key.id)
    site.server.delete(f"/v1/holds/{hold['id']}")
    for caller in (key.at(own), key.at(second)):
        site.settles(lambda at=caller: at.post(CHAT, chat(max_tokens=100)).status_code, 200)
    own.close()


def test_a_hold_that_is_measured_gives_back_what_it_did_not_use(site, second):
    key = site.issue(cap=20_000)
    begun = made(key.post(RESPONSES, ASKED | {"background": True, "max_output_tokens": 4_000}))
    assert key.post(CHAT, chat()).status_code == 402
    wait_until(lambda: site.budget(key)[1] >= 40_000, every=0.1)
    site.settles(lambda: key.at(second).post(CHAT, chat("[refuse]")).status_code, 402)

    site.provider.finish(begun)
    assert key.at(second).get(f"{RESPONSES}/{begun}").json()["status"] == "completed"

    site.settles(lambda: site.budget(key), (GPT_MICROS, 0))
    site.settles(lambda: key.post(CHAT, chat(max_tokens=100)).status_code, 200)

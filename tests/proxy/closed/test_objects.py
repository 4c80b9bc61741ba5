"""What is stored at the provider belongs to the account that made it."""

import json

import pytest

from tests.proxy.closed.site import (
    GPT_MICROS,
    HAIKU_MICROS,
    MESSAGES,
    ORG_KEY,
    RESPONSES,
    batch_file,
    made,
)
from tests.support.sdks import sdk

V1 = "/openai/v1"
BACKGROUND = {"model": "gpt-4o", "input": "Hi", "background": True, "max_output_tokens": 100}
USES = [
    "GET /openai/v1/files/{file}",
    "GET /openai/v1/files/{file}/content",
    "GET /openai/v1/batches/{batch}",
    "POST /openai/v1/batches/{batch}/cancel",
    "GET /openai/v1/responses/{response}",
    "GET /openai/v1/responses/{response}/input_items",
    "GET /openai/v1/responses/{streamed}",
    "POST /openai/v1/responses/{background}/cancel",
    "GET /openai/v1/vector_stores/{store}",
    "POST /openai/v1/vector_stores/{store}",
    "POST /openai/v1/vector_stores/{store}/search",
    "GET /openai/v1/vector_stores/{store}/files",
    "GET /openai/v1/conversations/{conversation}",
    "POST /openai/v1/conversations/{conversation}/items",
    "POST /openai/v1/uploads/{upload}/cancel",
    "GET /anthropic/v1/files/{claudes_file}",
    "GET /anthropic/v1/files/{claudes_file}/content",
    "GET /anthropic/v1/messages/batches/{claudes_batch}",
    "POST /anthropic/v1/messages/batches/{claudes_batch}/cancel",
    "DELETE /openai/v1/files/{file}",
    "DELETE /openai/v1/responses/{response}",
    "DELETE /openai/v1/vector_stores/{store}",
    "DELETE /openai/v1/conversations/{conversation}",
    "DELETE /anthropic/v1/files/{claudes_file}",
]


@pytest.fixture(scope="module")
def second(shared_site):
    return shared_site.start_proxy("second")


def one_of_each(key):
    asked = {"model": "gpt-4o-mini", "input": "Hi"}
    file = key.upload(batch_file(1))
    events = key.post(RESPONSES, asked | {"stream": True}).text
    return {
        "file": file,
        "batch": made(key.batch(file)),
        "response": made(key.post(RESPONSES, asked)),
        "streamed": json.loads(events.rpartition("data: ")[2])["response"]["id"],
        "background": made(key.post(RESPONSES, BACKGROUND)),
        "store": made(key.post(f"{V1}/vector_stores", {"file_ids": [file]})),
        "conversation": made(key.post(f"{V1}/conversations", {})),
        "upload": made(key.post(f"{V1}/uploads", {"purpose": "batch"})),
        "claudes_file": key.upload(upstream="anthropic"),
        "claudes_batch": made(key.message_batch(1)),
    }


def statuses(key, ids):
    def use(method, path):
        return key.request(method, path, json={} if method == "POST" else None).status_code

    return {each: use(*each.format(**ids).split()) for each in USES}


@pytest.mark.parametrize("where", ["the same proxy", "another proxy", "a restarted proxy"])
def test_an_object_is_its_accounts_alone(site, second, where):
    ana, bo = site.issue(), site.issue()
    anas_other_key = site.issue(account=ana.account)
    proxy = site.start_proxy("own") if where == "a restarted proxy" else site.proxy
    ids = one_of_each(ana.at(proxy).known())
    if where == "a restarted proxy":
        proxy.kill()
        proxy = site.start_proxy("own")
    elif where == "another proxy":
        proxy = second

    anas_other_key.at(proxy).known()  # the newest of the keys
    assert statuses(bo.at(proxy), ids) == dict.fromkeys(USES, 404)
    assert statuses(anas_other_key.at(proxy), ids) == dict.fromkeys(USES, 200)


def test_what_no_proxy_saw_made_is_nobodys(site):
    key = site.issue()
    outside = key._replace(token="my-own").upload()

    assert key.get(f"{V1}/files/{outside}").status_code == 404
    assert key.get(f"{V1}/files").json()["data"] == []


def test_anothers_file_cannot_be_put_in_a_batch_or_a_vector_store(site):
    theirs, key = site.issue().upload(batch_file(1)), site.issue()
    own, store = key.upload(), f"{V1}/vector_stores/{made(key.post(f'{V1}/vector_stores', {}))}"

    answers = [
        key.batch(theirs),
        key.post(f"{V1}/vector_stores", {"file_ids": [own, theirs]}),
        key.post(f"{store}/files", {"file_id": theirs}),
        key.post(f"{store}/file_batches", {"file_ids": [theirs]}),
        key.post(f"{store}/file_batches", {"files": [{"file_id": theirs}]}),
    ]
    disguised = [
        key.post(f"{store}/files", {"file_id": own, "File_Id": theirs}),
        key.post(f"{store}/files", {"FILE_ID": theirs}),
        key.post(f"{store}/files", data={"file_id": theirs}),
        key.post(f"{store}/file_batches", {"files": [{"File_Id": theirs}]}),
    ]

    assert [answer.status_code for answer in answers] == [404] * 5
    assert [answer.status_code in (400, 404) for answer in disguised] == [True] * 4
    assert theirs not in site.provider.touched
    assert key.post(f"{store}/files", {"file_id": own}).status_code == 200


def test_the_sdks_page_through_all_of_ones_own_and_nothing_else(site, second):
    ana, bo = site.issue(), site.issue()
    own = {ana: [], bo: []}
    # Whole pages of the provider's have nothing of Ana's, and the first is one of them.
    for key in [ana, *[bo] * 5, ana, ana, ana, bo, ana, *[bo] * 5]:
        file = key.upload(batch_file(1))
        store = made(key.post(f"{V1}/vector_stores", {}))
        claudes = key.upload(upstream="anthropic"), made(key.message_batch(1))
        own[key].append((file, made(key.batch(file)), store, *claudes))

    with (
        sdk("openai").OpenAI(base_url=f"{second.url}{V1}", api_key=ana.token) as gpt,
        sdk("anthropic").Anthropic(base_url=f"{second.url}/anthropic", api_key=ana.token) as claude,
    ):
        lists = (
            gpt.files,
            gpt.batches,
            gpt.vector_stores,
            claude.beta.files,
            claude.messages.batches,
        )
        listed = [[each.id for each in resource.list(limit=2)] for resource in lists]

    assert listed == [list(ids) for ids in zip(*own[ana][::-1], strict=True)]
    for path in (f"{V1}/files", f"{V1}/batches", f"{MESSAGES}/batches", "/anthropic/v1/files"):
        page = ana.get(path, params={"limit": 2})
        assert len(page.json()["data"]) <= 2
        assert [each for ids in own[bo] for each in ids if each in page.text] == []


def test_the_proxy_fetches_what_was_begun_and_books_it_once(site, second):
    own = site.start_proxy("fetching")
    key, other = site.issue(cap=10**6).at(own).known(), site.issue()
    batch = made(key.batch(key.upload(batch_file(4))))
    claudes, background = made(key.message_batch(2)), made(key.post(RESPONSES, BACKGROUND))
    bill = 4 * GPT_MICROS // 2 + 2 * HAIKU_MICROS // 2 + GPT_MICROS
    site.settles(lambda: site.budget(key)[1] >= bill, True)
    assert (site.provider.bill(), site.server.amount(account=key.account)) == (bill, 0)

    own.kill()
    site.provider.finish(batch, claudes, background)
    own = site.start_proxy("fetching")

    site.settles(lambda: site.budget(key), (bill, 0), seconds=90)
    assert {call.credential for call in site.provider.served} == {ORG_KEY}

    output = site.provider.objects[batch]["output_file_id"]
    results = [f"{V1}/files/{output}/content", f"{MESSAGES}/batches/{claudes}/results"]
    for path in [*results, f"{RESPONSES}/{background}"]:
        answers = [each.get(path) for each in (key.at(own), key.at(second), other)]
        assert [answer.status_code for answer in answers] == [200, 200, 404], path
    copy = key.at(own).upload(site.provider.contents[output])
    assert key.at(own).get(f"{V1}/files/{copy}/content").status_code == 200
    for proxy in (own, second):
        made(key.at(proxy).post(RESPONSES, {"model": "gpt-4o", "max_output_tokens": 100}))
    site.settles(lambda: site.budget(key), (bill + 2 * GPT_MICROS, 0))
    own.close()


def test_a_file_that_only_looks_like_a_batchs_output_books_nothing(site):
    key = site.issue()
    reply = {"model": "gpt-4o", "usage": {"prompt_tokens": 10**9, "completion_tokens": 10**9}}
    line = {"id": "batch_req_1", "custom_id": "a", "response": {"status_code": 200, "body": reply}}
    forged = key.upload(json.dumps(line).encode() + b"\n", purpose="batch_output")

    assert key.get(f"{V1}/files/{forged}/content").json() == line

    made(key.post(RESPONSES, {"model": "gpt-4o"}))
    site.settles(lambda: site.server.amount(account=key.account), GPT_MICROS)


def test_a_file_that_came_in_parts_has_an_owner_and_its_batch_is_bounded(site):
    key, other = site.issue(cap=20_000), site.issue()
    upload = f"{V1}/uploads/{made(key.post(f'{V1}/uploads', {'purpose': 'batch'}))}"
    part = {"files": {"data": ("part", batch_file(100))}}

    assert other.post(f"{upload}/parts", **part).status_code == 404
    parts = {"part_ids": [made(key.post(f"{upload}/parts", **part))]}
    file = key.post(f"{upload}/complete", parts).json()["file"]["id"]

    assert [each.get(f"{V1}/files/{file}").status_code for each in (key, other)] == [200, 404]
    assert (key.batch(file).status_code, site.provider.bill()) == (402, 0)

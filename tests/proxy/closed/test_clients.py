"""Real clients work on an issued key under a cap, with no path opened for them."""

import json
import os
import subprocess

import pytest

from tests.proxy.closed.site import MINI_MICROS, ORG_KEY, batch_file, chat, message
from tests.support.peers import why_not
from tests.support.sdks import sdk

# The SDKs warn about models that are to be retired.
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

LANGCHAIN = """
import json, sys
from langchain_openai import AzureChatOpenAI

model = AzureChatOpenAI(
    azure_endpoint=sys.argv[1],
    api_key=sys.argv[2],
    azure_deployment="gpt-4o-mini",
    api_version="2024-10-21",
    max_retries=0,
)
print(json.dumps([model.invoke("Hi").content, "".join(c.content for c in model.stream("Hi"))]))
"""


@pytest.fixture
def key(site):
    """After the test, the books agree with the provider's bill."""
    key = site.issue(cap=100 * 10**6)
    yield key
    site.settles(lambda: site.budget(key)[0], site.provider.bill())
    assert {call.credential for call in site.provider.served} == {ORG_KEY}


def test_openai(site, key):
    base, asked = f"{site.proxy.url}/openai/v1", {"model": "gpt-4o", "input": "Hi"}
    options = {"base_url": base, "websocket_base_url": f"ws{base[4:]}", "max_retries": 0}

    with sdk("openai").OpenAI(api_key=key.token, project="mine", **options) as gpt:
        assert "gpt-4o" in [model.id for model in gpt.models.list()]
        assert gpt.models.retrieve("gpt-4o").id == "gpt-4o"
        assert gpt.chat.completions.create(**chat()).choices[0].message.content == "Hi"
        chunks = gpt.chat.completions.create(**chat(), stream=True)
        assert [chunk.choices[0].delta.content for chunk in chunks] == ["Hi", None]
        assert gpt.completions.create(model="gpt-3.5-turbo-instruct", prompt="Hi").choices
        assert gpt.embeddings.create(model="text-embedding-3-small", input="Hi").data
        assert gpt.responses.input_tokens.count(**asked).input_tokens == 200
        talk = gpt.conversations.create()
        response = gpt.responses.create(**asked, conversation=talk.id)
        assert gpt.responses.retrieve(response.id).output_text == "Hi"
        assert list(gpt.conversations.items.list(talk.id)) == []
        with gpt.responses.connect() as socket:
            socket.response.create(**asked)
            last = next(event for event in socket if event.type == "response.completed")
        assert gpt.responses.retrieve(last.response.id).status == "completed"
        assert gpt.audio.speech.create(model="tts-1", voice="alloy", input="Hi").read()
        assert gpt.audio.transcriptions.create(model="whisper-1", file=("a.mp3", b"ID3")).text
        assert gpt.images.generate(model="gpt-image-1", prompt="A cat").data
        assert gpt.images.edit(
            model="gpt-image-1", prompt="A hat", image=[("é.png", b"P")] * 2
        ).data

        file = gpt.files.create(file=("in.jsonl", batch_file(2)), purpose="batch")
        store = gpt.vector_stores.create(file_ids=[file.id])
        assert list(gpt.vector_stores.files.list(store.id)) == []
        batch = gpt.batches.create(
            input_file_id=file.id, endpoint="/v1/chat/completions", completion_window="24h"
        )
        site.provider.finish(batch.id)
        output = gpt.files.content(gpt.batches.retrieve(batch.id).output_file_id)
        assert len(output.text.splitlines()) == 2
        assert gpt.files.delete(file.id).deleted


def test_openai_on_azure(site, key):
    place = {"azure_endpoint": f"{site.proxy.url}/azure", "api_version": "2024-10-21"}

    with sdk("openai").AzureOpenAI(api_key=key.token, max_retries=0, **place) as gpt:
        assert gpt.chat.completions.create(**chat()).choices[0].message.content == "Hi"
        assert gpt.embeddings.create(model="text-embedding-3-small", input="Hi").data
        assert gpt.responses.retrieve(gpt.responses.create(model="gpt-4o", input="Hi").id).output
        assert gpt.files.retrieve(gpt.files.create(file=("a", b"a"), purpose="batch").id).bytes == 1


def test_anthropic(site, key):
    options = {"base_url": f"{site.proxy.url}/anthropic", "max_retries": 0}

    with sdk("anthropic").Anthropic(api_key=key.token, **options) as claude:
        assert claude.models.list().data
        assert claude.messages.count_tokens(**chat(model="claude-haiku-4-5")).input_tokens == 200
        assert claude.beta.messages.create(**message()).content[0].text == "Hi"
        with claude.messages.stream(**message()) as stream:
            assert stream.get_final_text() == "Hi"
        file = claude.beta.files.upload(file=("a.txt", b"Hi"))
        assert claude.beta.files.download(file.id).read() == b"Hi"
        batch = claude.messages.batches.create(requests=[{"custom_id": "a", "params": message()}])
        site.provider.finish(batch.id)
        assert [each.custom_id for each in claude.messages.batches.results(batch.id)] == ["a"]


def test_gemini(site, key):
    options, asked = {"base_url": f"{site.proxy.url}/gemini"}, {"model": "gemini-2.5-flash"}
    asked["contents"] = "Hi"

    with sdk("google.genai").Client(api_key=key.token, http_options=options) as gemini:
        assert list(gemini.models.list())
        assert gemini.models.count_tokens(**asked).total_tokens == 200
        assert gemini.models.generate_content(**asked, config={"max_output_tokens": 200}).text
        assert [each.text for each in gemini.models.generate_content_stream(**asked)] == ["Hi"] * 2
        spent = site.provider.bill()
        assert gemini.models.embed_content(model="gemini-embedding-001", contents="Hi").embeddings

    # The reply to an embedding has no usage, so that call is held and not spent.
    (embedding,) = (call for call in site.provider.served if call.route == "embed")
    site.provider.served.remove(embedding)
    site.settles(lambda: site.budget(key)[1] >= embedding.micros, True)
    assert spent == 2 * 310


@pytest.mark.skipif(bool(why_not("LANGCHAIN")), reason=str(why_not("LANGCHAIN")))
def test_langchain_on_azure(site, key):
    """LANGCHAIN names a Python that has `langchain-openai`."""
    command = [os.environ["LANGCHAIN"], "-c", LANGCHAIN, f"{site.proxy.url}/azure", key.token]

    assert json.loads(subprocess.check_output(command, env={}, timeout=120)) == ["Hi", "Hi"]
    assert site.provider.bill() == 2 * MINI_MICROS

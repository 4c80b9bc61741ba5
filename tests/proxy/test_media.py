"""The APIs that are not text, each called with its official SDK. Rates are the catalogue's."""

import pytest

from tests.support.harness import pick
from tests.support.sdks import sdk
from tests.support.upstream import Reply, plain, sse

IMAGE_USAGE = {
    "input_tokens": 1_100,
    "input_tokens_details": {"text_tokens": 100, "image_tokens": 1_000},
    "output_tokens": 4_000,
}
HEARD = {
    "type": "tokens",
    "input_tokens": 1_010,
    "output_tokens": 100,
    "input_token_details": {"audio_tokens": 1_000, "text_tokens": 10},
}
SOUND = ("a.wav", b"RIFF")


@pytest.fixture
def amounts(proxy, booked):
    return lambda: [request["amount_micros"] for request in booked(proxy).requests()][::-1]


def test_images(gpt, upstream, books, amounts):
    books.post(
        "/v1/prices",
        prices=[{"model": "dall-e-3", "effective_from": "2026-01-01", "units": {"images": "0.04"}}],
    )
    picture = {"created": 1, "data": [{"b64_json": "A" * 2_000_000}]}
    completed = {"type": "image_generation.completed", "b64_json": "A", "usage": IMAGE_USAGE}
    upstream.replies += [
        plain(picture | {"usage": IMAGE_USAGE}),
        plain(picture | {"usage": IMAGE_USAGE}),
        Reply(sse({"type": "image_generation.partial_image", "b64_json": "A"}, completed)),
        plain({"created": 1, "data": [{"url": "u"}] * 2}),
    ]

    assert len(gpt.images.generate(model="gpt-image-1.5", prompt="x").data[0].b64_json) == 2_000_000
    gpt.images.edit(model="gpt-image-1", prompt="x", image=("a.png", b"\x89PNG"))
    assert len(list(gpt.images.generate(model="gpt-image-1", prompt="x", stream=True))) == 2
    gpt.images.generate(model="dall-e-3", prompt="x", n=2)

    # Text at 5. Images at 8 and 32, then at 10 and 40.
    assert amounts() == [500 + 8_000 + 128_000, *[500 + 10_000 + 160_000] * 2, 80_000]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # the SDK's, about these models
def test_transcription(gpt, upstream, amounts):
    upstream.replies += [
        plain({"text": "Hi", "usage": HEARD}),
        Reply(sse({"type": "transcript.text.done", "text": "Hi", "usage": HEARD})),
        plain({"text": "Hi", "usage": {"type": "duration", "seconds": 90.5}}),
        plain({"text": "Hi", "language": "en", "duration": 60.0}),
    ]

    assert gpt.audio.transcriptions.create(model="gpt-4o-transcribe", file=SOUND).text == "Hi"
    list(gpt.audio.transcriptions.create(model="gpt-4o-transcribe", file=SOUND, stream=True))
    gpt.audio.transcriptions.create(model="whisper-1", file=SOUND)
    gpt.audio.translations.create(model="whisper-1", file=SOUND, response_format="verbose_json")

    # Text at 2.5 and 10, and audio at 6. Whisper costs 100 micros a second.
    assert amounts() == [*[25 + 6_000 + 1_000] * 2, 9_050, 6_000]


def test_speech(gpt, upstream, proxy, booked):
    sound = Reply([b"ID3" * 50_000], content_type="audio/mpeg")
    done = {"type": "speech.audio.done", "usage": {"input_tokens": 10, "output_tokens": 1_000}}
    upstream.replies += [sound, Reply(sse(done)), sound]
    said = {"voice": "alloy", "input": "é" * 1_000}

    assert len(gpt.audio.speech.create(model="tts-1", **said).read()) == 150_000
    gpt.audio.speech.create(model="gpt-4o-mini-tts", stream_format="sse", **said)
    gpt.audio.speech.create(model="gpt-4o-mini-tts", **said)

    # 15 for a character. Then 0.6 and 12 for tokens, which plain audio does not report.
    assert [pick(each, "amount_micros quality") for each in booked(proxy).requests()][::-1] == [
        (15_000, "measured"),
        (12_006, "measured"),
        (0, "unmeasured"),
    ]


def test_interactions(gemini, upstream, amounts):
    usage = {
        "total_input_tokens": 1_000,
        "total_cached_tokens": 500,
        "total_output_tokens": 10,
        "total_thought_tokens": 90,
    }
    done = {"id": "i1", "model": "m", "status": "completed", "usage": usage}
    running = {"id": "i2", "model": "m", "status": "in_progress"}
    upstream.replies += [
        plain(done),
        Reply(
            sse(
                {"event_type": "interaction.created", "interaction": running | {"id": "i3"}},
                {"event_type": "interaction.completed", "interaction": done},
            )
        ),
        plain(running),
        *[plain(done | {"id": "i2"})] * 2,
        plain(done),
    ]

    assert gemini.interactions.create(model="m", input="x").id == "i1"
    assert len(list(gemini.interactions.create(model="m", input="x", stream=True))) == 2
    gemini.interactions.create(model="m", input="x", background=True)
    for name in ("i2", "i2", "i1"):
        gemini.interactions.get(name)

    assert amounts() == [1_000 + 100 + 1_000] * 3


def test_vertex_embeddings(proxy, upstream, amounts):
    from google.oauth2.credentials import Credentials

    one = {"embeddings": {"values": [0.5], "statistics": {"token_count": 3_000.0}}}
    upstream.replies.append(
        plain({"predictions": [one] * 2, "metadata": {"billableCharacterCount": 9}})
    )
    place = {"project": "p", "location": "europe-west4", "credentials": Credentials("token")}

    with sdk("google.genai").Client(
        vertexai=True, http_options={"base_url": f"{proxy.url}/gemini"}, **place
    ) as vertex:
        made = vertex.models.embed_content(model="m", contents=["a", "b"])

    assert (len(made.embeddings), upstream.seen[0].path.endswith(":predict")) == (2, True)
    assert amounts() == [12_000]

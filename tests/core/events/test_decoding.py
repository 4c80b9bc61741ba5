import json

from hypothesis import given, settings
from hypothesis import strategies as st

from meterbook.core.errors import BadInput
from meterbook.core.events.batch import split_batch
from meterbook.core.events.decoding import decode_checked, decode_event
from meterbook.core.events.event import UsageEvent, times_of
from meterbook.core.events.outcome import error_class_of, outcome_of
from meterbook.core.events.usage import usage_of
from tests.support.harness import call

_TEXT = st.text(st.characters() | st.sampled_from("\0\ud800\udc00\\u"), max_size=8)
_VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | _TEXT,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(_TEXT, inner, max_size=2),
    max_leaves=3,
)
_FIELDS = st.sampled_from([*UsageEvent.__struct_fields__, "messages", "raw_headers_json", "zz"])


@settings(max_examples=600)
@given(st.dictionaries(_FIELDS, _VALUES, min_size=1, max_size=3))
def test_an_event_is_refused_or_its_copy_means_the_same_and_can_be_stored(changes):
    odd, good = split_batch(
        json.dumps({"events": [call("a") | changes, call("b")]}).encode()
    ).events
    assert decode_event(good).event.event_id == "b"
    try:
        decoded = decode_event(odd)
        event, copy = decoded.event, decoded.copy
        times = times_of(event)
    except BadInput:
        return

    again = decode_checked(copy.encode())

    assert "\0" not in copy + again.event_id + (again.model or "") + (again.error_message or "")
    assert (times_of(again), usage_of(again)) == (times, usage_of(event))
    assert min(usage_of(again)[:7]) >= 0
    assert bool(error_class_of(again, outcome_of(again))) == (
        outcome_of(event) in ("failed", "rejected")
    )


@given(st.binary(max_size=40))
def test_any_bytes_are_a_batch_or_a_clear_refusal(noise):
    try:
        assert split_batch(b'{"events":[' + noise + b"]}").events
    except BadInput as error:
        assert error.code in ("INVALID_JSON", "EMPTY_BATCH")  # noqa: PT017

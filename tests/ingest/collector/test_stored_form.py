import json

from hypothesis import given
from hypothesis import strategies as st

from meterbook.core.digests import digest64
from meterbook.core.events.event import UsageEvent
from meterbook.ingest.collector.stored_form import decode_stored, spell_out, stored_form
from tests.support.harness import call

NAMES = st.sampled_from(UsageEvent.__struct_fields__) | st.text("#01a")


@given(st.dictionaries(NAMES, st.integers() | st.text() | st.lists(st.none())))
def test_any_fields_come_back_in_their_order(fields):
    assert [*json.loads(spell_out(stored_form(json.dumps(fields)))).items()] == [*fields.items()]


def test_a_field_named_like_a_number_of_ours_is_not_taken_for_it():
    event = decode_stored(stored_form(json.dumps(call("a") | {"#0": "b", "#26": 5})))

    assert (event.event_id, event.output_tokens) == ("a", None)


def test_the_numbers_are_frozen():
    names = json.loads(spell_out(json.dumps({f"#{n}": 0 for n in range(49)})))

    assert digest64([*names]) == -4546824867486238392

"""Our parsers against genai-prices' extractors: each field that they count, we count alike."""

import pytest
from genai_prices.data_snapshot import get_snapshot

from meterbook.core.prices.rates import quantities_of
from meterbook.protocols.openai.usage import parse_usage
from tests.protocols.test_readers import usage

OPENAI_LIKE = ("prompt_tokens", "input_tokens_details", "input_token_details")
EXTRACTORS = [
    (provider, extractor)
    for provider in get_snapshot().providers
    for extractor in provider.extractors or ()
    if extractor.root == "usage"
    and any(str(m.path).strip("['").startswith(OPENAI_LIKE) for m in extractor.mappings)
]
WHOLES = ("prompt_tokens", "input_tokens", "completion_tokens", "output_tokens")


@pytest.mark.parametrize(
    ("provider", "extractor"), EXTRACTORS, ids=lambda x: getattr(x, "id", None) or x.api_flavor
)
def test_every_vendors_names_are_read(provider, extractor):
    given = {}
    for mapping in extractor.mappings:
        *objects, name = [mapping.path] if isinstance(mapping.path, str) else mapping.path
        place = given
        for each in objects:
            place = place.setdefault(each, {})
        place[name] = 1_000 if name in WHOLES else 20
    _, theirs = extractor.extract({"model": "m", "usage": given})
    if provider.id == "x-ai":  # its total is how a reply shows that thinking is counted apart
        given["total_tokens"] = theirs.input_tokens + theirs.output_tokens

    parsed = parse_usage(given)

    ours, units = quantities_of(usage(parsed)), {mapping.dest for mapping in extractor.mappings}
    assert {unit: ours.get(unit) for unit in units} == {
        unit: getattr(theirs, unit) for unit in units
    }
    assert parsed.unknown == []

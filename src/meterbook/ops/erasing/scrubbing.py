"""What each piece of text becomes once a person is erased. Pure, apart from its random values."""

import re
import secrets
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

import msgspec

from meterbook.core.events.event import UsageEvent
from meterbook.core.tags import is_tag
from meterbook.ops.erasing.traces import FREE_LABELS, Traces

# In JSON, what stands under these names is one of our own words, or decides a price or a rule.
_FIXED = """org_id model requested_model alias provider provider_code protocol protocol_type tier
    service_tier plan outcome request_status source currency team period action each unpriced type
    kind role format alerts secret"""
_FIXED_NAMES = frozenset(_FIXED.split())
# The names in these objects are the sender's or an admin's own.
_WITH_FREE_NAMES = ("overrides", "tags")

_decode = msgspec.json.Decoder(float_hook=Decimal).decode
_encode = msgspec.json.Encoder(decimal_format="number").encode


def new_anonymous_id() -> str:
    return f"erased-{secrets.token_hex(6)}"


class Scrubber:
    def __init__(self, traces: Traces, anonymous_id: str) -> None:
        self.traces, self.anonymous_id, person = traces, anonymous_id, traces.account_id
        own = (value for values in traces.values.values() for value in values)
        self.values = {value: new_anonymous_id() for value in own}
        # An id like `42` or `search` can occur in others' calls by chance, where it is not theirs.
        self.words = [word for word in (person, *traces.names) if _is_distinctive(word)]
        self._words = _pattern(self.words, traces.others)
        self._id_words = _pattern([person, *traces.names], traces.others)
        theirs = (
            *traces.names,
            *traces.key_names,
            *traces.values["key"],
            *traces.values["project"],
        )
        self._all_words = _pattern(
            [person, *(w for w in theirs if w not in traces.others)], traces.others
        )

    def label(self, text: str) -> str:
        """A label or a tag's value, of anyone's call."""
        return self.values.get(text) or self.mentions(text)

    def mentions(self, text: str) -> str:
        """Only what can mean nobody else."""
        return self._words.sub(self._replaced, text)

    def account(self, account_id: str) -> str:
        return self.anonymous_id if account_id == self.traces.account_id else account_id

    def text(self, text: str) -> str:
        """Something that was written about them or their calls."""
        return self.values.get(text) or self._all_words.sub(self._replaced, text)

    def in_own_id(self, text: str) -> str:
        """An id that may have been made of theirs. It comes out the same at every run."""
        return self._id_words.sub(self._replaced, text)

    def own_name(self, text: str) -> str:
        """As `in_own_id`, where two names must not become one."""
        return text if self.in_own_id(text) == text else new_anonymous_id()

    def fixed_cost(self, json: str) -> str:
        """Each value changes exactly as it does in the calls, so that the same calls match."""
        cost = _decode(json)
        cost["account_id"] = cost["account_id"] and self.account(cost["account_id"])
        for name, values in cost["where"].items():
            if name == "account" or name in FREE_LABELS or is_tag(name):
                values[:] = map(self.account if name == "account" else self.label, values)
        return _encode(cost).decode()

    def json(self, json: str) -> str:
        return self._in_json(json, self.text)

    def raw_event(self, json: str) -> str:
        """Someone else's event, which may mention them."""
        text = (_encode(_decode(json)).decode() if "\\" in json else json).lower()
        is_named = any(word.lower() in text for word in self.words)
        return self._in_json(json, self.mentions, is_event=True) if is_named else json

    def _replaced(self, match: re.Match[str]) -> str:
        return match[0] if match["kept"] else self.values.get(match[0], self.anonymous_id)

    def _in_json(self, json: str, scrub: Any, is_event: bool = False) -> str:
        def scrubbed(value: Any, has_free_names: bool = False) -> Any:
            if isinstance(value, dict):
                return {
                    scrub(name)
                    if has_free_names and name not in UsageEvent.__struct_fields__
                    else name: (
                        inner
                        if name in _FIXED_NAMES
                        else scrubbed(inner, is_event or name in _WITH_FREE_NAMES)
                    )
                    for name, inner in value.items()
                }
            if isinstance(value, list):
                return [scrubbed(each, is_event) for each in value]
            return scrub(value) if isinstance(value, str) else value

        try:
            old = _decode(json)
        except msgspec.DecodeError:
            return str(scrub(json))
        return json if (new := scrubbed(old, is_event)) == old else _encode(new).decode()


def _is_distinctive(word: str) -> bool:
    has_letter = any(each.isalpha() for each in word)
    return "@" in word or (len(word) >= 8 and has_letter and not word.isalpha())


def _pattern(words: Iterable[str], others: Iterable[str]) -> re.Pattern[str]:
    """Whole words, in any case. Another's id or name that holds one is matched as `kept`."""

    def any_of(texts: Iterable[str]) -> str:
        return "|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)"

    own = re.compile(f"(?i:{any_of(words)})")
    kept = any_of(other for other in others if own.search(other))
    return re.compile(f"(?<![A-Za-z0-9])(?:(?P<kept>{kept})|{own.pattern})(?![A-Za-z0-9])")

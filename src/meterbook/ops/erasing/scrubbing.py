"""What each piece of text becomes once a person is erased. Pure, apart from its random values."""

import re
import secrets
from ast import literal_eval
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

import msgspec

from meterbook.core.events.event import UsageEvent
from meterbook.core.tags import is_tag
from meterbook.ops.erasing.traces import FREE_LABELS, Traces
from meterbook.storage.erasures import anonymous_key

# In JSON, what stands under these names is one of our own words, or decides a price or a rule.
_FIXED = """org_id model requested_model alias provider provider_code protocol protocol_type tier
    service_tier plan outcome request_status source currency team period action each unpriced type
    kind role format alerts secret multiplier"""
_FIXED_NAMES = frozenset(_FIXED.split())
# The names in these objects are the sender's or an admin's own.
_WITH_FREE_NAMES = ("overrides", "tags")
_WORD = re.compile(r"[\w@.-]*\w")
_QUOTED = re.compile(r"""(['"])(?:\\.|(?!\1)[^\\])*\1""")

_decode = msgspec.json.Decoder(float_hook=Decimal).decode
_encode = msgspec.json.Encoder(decimal_format="number").encode


def new_anonymous_id() -> str:
    return f"erased-{secrets.token_hex(6)}"


class Scrubber:
    def __init__(self, traces: Traces, anonymous_id: str) -> None:
        self.traces, self.anonymous_id, person = traces, anonymous_id, traces.account_id
        own = (value for values in traces.values.values() for value in values)
        self.values = {value: new_anonymous_id() for value in own}
        self.values |= {key: anonymous_key(anonymous_id, key) for key in traces.values["key"]}
        if person in self.values:
            self.values[person] = anonymous_id
        self._spellings = {person: anonymous_id}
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
        if text in self.values:
            return self.values[text]
        # They can have too many sessions and tag values for one pattern, so words are looked up.
        text = _WORD.sub(self._own_value, self.account(text))
        return self._all_words.sub(self._replaced, text)

    def in_own_id(self, text: str) -> str:
        """An id that may have been made of theirs."""
        return self._id_words.sub(self._replaced, text)

    def rule(self, json: str) -> str:
        """A budget, a markup or a fixed cost. It goes on matching the same calls."""
        rule = _decode(json)
        for name, values in rule.get("where", {}).items():
            values[:] = (self._value_of(name, value) for value in values)
        if rule.get("account_id"):
            rule["account_id"] = self.account(rule["account_id"])
        if limits := rule.get("overrides"):
            rule["overrides"] = {self._value_of(rule["each"], v): n for v, n in limits.items()}
        if rule.get("channels"):
            rule["channels"] = list(map(self.in_own_id, rule["channels"]))
        return _encode(rule).decode()

    def claim(self, json: str) -> str:
        """It changes as the control events do, by which it may be judged again."""
        account, *rest = old = _decode(json)
        new = [self.account(account), *map(self.label, rest[:3]), *rest[3:]]
        return json if new == old else _encode(new).decode()

    def quoted(self, text: str) -> str:
        """Why an owner is in doubt. It quotes the values that differ."""
        scrub = self.account if text.startswith("account_id ") else self.label
        return _QUOTED.sub(lambda found: repr(scrub(literal_eval(found[0]))), text)

    def json(self, json: str) -> str:
        return self._in_json(json, self.text)

    def raw_event(self, json: str) -> str:
        """Someone else's event, key or channel, which may mention them."""
        text = (_encode(_decode(json)).decode() if "\\" in json else json).lower()
        is_named = any(word.lower() in text for word in self.words)
        return self._in_json(json, self.mentions, is_event=True) if is_named else json

    def _value_of(self, dimension: str, value: str) -> str:
        if dimension == "account":
            return self.account(value)
        return self.label(value) if dimension in FREE_LABELS or is_tag(dimension) else value

    def _replaced(self, match: re.Match[str]) -> str:
        """Each spelling gets a text of its own, so that two ids never become one."""
        if match["kept"]:
            return match[0]
        unused = f"{self.anonymous_id}-{len(self._spellings)}"
        return self.values.get(match[0]) or self._spellings.setdefault(match[0], unused)

    def _own_value(self, match: re.Match[str]) -> str:
        return self.values.get(match[0], match[0]) if _is_distinctive(match[0]) else match[0]

    def _in_json(self, json: str, scrub: Any, is_event: bool = False) -> str:
        def scrubbed(value: Any, has_free_names: bool, is_top: bool = False) -> Any:
            if isinstance(value, dict):
                return {
                    scrub(name)
                    if has_free_names and name not in UsageEvent.__struct_fields__
                    else name: (
                        inner
                        if name in _FIXED_NAMES and (is_top or not has_free_names)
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
        return json if (new := scrubbed(old, is_event, True)) == old else _encode(new).decode()


def _is_distinctive(word: str) -> bool:
    has_letter = any(each.isalpha() for each in word)
    return "@" in word or (len(word) >= 8 and has_letter and not word.isalpha())


def _pattern(words: Iterable[str], others: Iterable[str]) -> re.Pattern[str]:
    """Whole words, in any case. Another's id or name that holds one is matched as `kept`."""

    def any_of(texts: Iterable[str]) -> str:
        return "|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)"

    # A small number is in many a text, where it is not the account of that id.
    own = re.compile(f"(?i:{any_of(w for w in words if len(w) > 4 or not w.isdigit())})")
    kept = any_of(other for other in others if own.search(other))
    return re.compile(f"(?<![A-Za-z0-9])(?:(?P<kept>{kept})|{own.pattern})(?![A-Za-z0-9])")

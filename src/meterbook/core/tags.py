"""Sessions and tags. They have as many values as there are calls, so no rollup keeps them."""

import re
from collections.abc import Mapping
from decimal import Decimal
from functools import lru_cache

import msgspec

from meterbook.core.text import NAME_LENGTH_MAX, clean_message, is_storable

TAGS_MAX = 16
TAG_NAME = re.compile(r"[a-z0-9_-]{1,64}")
SESSION, TAG_PREFIX = "session", "tag."
# The tag under which a subagent of a session is named.
AGENT_TAG = "agent"

_encode = msgspec.json.Encoder(order="sorted").encode


def is_tag(name: str) -> bool:
    """Whether a dimension's name is the session or a tag."""
    if name.startswith(TAG_PREFIX):
        return TAG_NAME.fullmatch(name, len(TAG_PREFIX)) is not None
    return name == SESSION


@lru_cache(maxsize=1_000)
def are_tag_names(names: tuple[str, ...]) -> bool:
    return all(map(TAG_NAME.fullmatch, names))


def tag_name(given: str) -> str:
    """In lower case, and with `_` for spaces and dots. It may still be no name for a tag."""
    return re.sub(r"[\s.]+", "_", given.strip().lower())


def sound_tags(given: Mapping[str, object]) -> tuple[dict[str, str], list[str]]:
    """The tags that can be kept, and why each of the others cannot."""
    kept, problems = dict[str, str](), []
    # Of two names that differ only in case, the one that needs no change is kept.
    for own_name, value in sorted(given.items(), key=lambda pair: tag_name(pair[0]) != pair[0]):
        if value is None or value == "":
            continue
        name = tag_name(own_name)
        if isinstance(value, int | Decimal):
            value = str(value).lower()
        if not TAG_NAME.fullmatch(name):
            problem = "a name is 1 to 64 of a-z, 0-9, _ and -"
        elif not (isinstance(value, str) and len(value) <= NAME_LENGTH_MAX and is_storable(value)):
            problem = f"a value is a number, or text of at most {NAME_LENGTH_MAX} characters"
        elif kept.get(name, value) != value:
            problem = f"another tag is also named {name}"
        elif name not in kept and len(kept) == TAGS_MAX:
            problem = f"a call has at most {TAGS_MAX} tags"
        else:
            kept[name] = value
            continue
        problems.append(f"tags.{clean_message(own_name, 64)}: was left out; {problem}")
    return kept, problems


def as_text(tags: Mapping[str, str]) -> str:
    """The stored form: JSON in order of name, or nothing."""
    kept = tags if all(tags.values()) else {name: value for name, value in tags.items() if value}
    return _encode(kept).decode() if kept else ""


@lru_cache(maxsize=1_000)
def tags_in(text: str) -> Mapping[str, str]:
    return msgspec.json.decode(text, type=dict[str, str]) if text else {}

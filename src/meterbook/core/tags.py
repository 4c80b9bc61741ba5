"""Sessions and tags. They have as many values as there are calls, so no rollup keeps them."""

import re
from collections.abc import Mapping
from functools import lru_cache

import msgspec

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


def as_text(tags: Mapping[str, str]) -> str:
    """The stored form: JSON in order of name, or nothing."""
    kept = {name: value for name, value in tags.items() if value}
    return _encode(kept).decode() if kept else ""


@lru_cache(maxsize=1_000)
def tags_in(text: str) -> Mapping[str, str]:
    return msgspec.json.decode(text, type=dict[str, str]) if text else {}

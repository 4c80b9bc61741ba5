"""Matches what a bill calls a model, such as `Claude Haiku 3.5`, to the model's id. Pure."""

import re
from collections.abc import Collection
from functools import lru_cache
from itertools import dropwhile, groupby
from typing import NamedTuple

# A path, a region and a vendor before the name; a date and a version after it.
_AROUND = re.compile(
    r"^(?:\S*/)?(?:[a-z-]+\.){0,2}(?=[a-z])|[-@ ]20\d\d-?\d\d-?\d\d\b|-v\d+:\d+$|-latest$"
)
_TOKEN = re.compile(r"\d+[a-z]*|[a-z]+\d*")
# AWS writes `Claude3.5Sonnet`.
_JOINT = re.compile(
    r"(?<=claude)(?=[a-z\d])|(?<=nova)(?=pro|lite|micro|premier)|(?<=\d)(?=sonnet|haiku|opus)"
)
_DATE = re.compile(r"\d{4}")
# Words that make a name another model's.
_VARIANTS = frozenset(
    ("mini", "nano", "lite", "pro", "flash", "codex", "audio", "realtime", "turbo", "image")
)
_FAMILIES = frozenset(
    ("claude", "gpt", "gemini", "llama", "nova", "mistral", "deepseek", "grok", "qwen")
)


class Likeness(NamedTuple):
    """A name's words in any order, and the numbers of its version in theirs."""

    words: frozenset[str]
    version: str


@lru_cache(maxsize=10_000)
def likeness_of(name: str) -> Likeness:
    return _likeness(_tokens_of(name))


def _tokens_of(name: str) -> list[str]:
    return _TOKEN.findall(_JOINT.sub(" ", _AROUND.sub("", name.lower())))


def _likeness(tokens: list[str]) -> Likeness:
    numbers = ".".join(token for token in tokens if token.isdigit())
    return Likeness(frozenset(t for t in tokens if not t.isdigit()), numbers.removesuffix(".0"))


def _has_version(label: str, model: Likeness) -> bool:
    """Only the numbers beside the model's words count. Others are a region's, or a price's."""
    runs = groupby(_tokens_of(label), lambda token: token.isdigit() or token in model.words)
    for tokens in (list(run) for is_own, run in runs if is_own):
        # What comes before a name is no part of it, and Azure adds a date such as 0806.
        named = list(dropwhile(str.isdigit, tokens))
        if model in (_likeness(named), _likeness([t for t in named if not _DATE.fullmatch(t)])):
            return True
    return False


def match(label: str, known: Collection[Likeness]) -> Likeness:
    """The model that a label names, among other words perhaps. Else the label's own likeness."""
    own = likeness_of(label)
    fitting = [
        model
        for model in known
        if model.words <= own.words
        and model.words
        and (model.version == own.version or _has_version(label, model))
        and _VARIANTS.isdisjoint(own.words - model.words)
    ]
    return max(fitting, key=lambda model: (len(model.words), sorted(model.words)), default=own)


def looks_like_a_model(label: str) -> bool:
    return not _FAMILIES.isdisjoint(likeness_of(label).words)

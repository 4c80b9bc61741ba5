"""Finds a call's provider and model in the catalogue."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from genai_prices.data_snapshot import find_provider_by_id
from genai_prices.types import ClauseAnd, ClauseOr, ClauseRegex, MatchLogic, ModelInfo, Provider

from meterbook.core.prices.model_names import is_bedrock_id, is_neutral, makers_names
from meterbook.core.prices.price_rules import PROVIDER_NAMES


class Match(NamedTuple):
    provider: Provider
    model: ModelInfo
    # The name only resembles the model's, so it may be another model at another price.
    is_loose: bool


def find_provider(providers: list[Provider], name: str) -> Provider | None:
    name = name.lower()
    if not name or "compat" in name:  # "openai-compatible" names a protocol, not a vendor
        return None
    return find_provider_by_id(providers, PROVIDER_NAMES.get(name, name))


def find_model(providers: list[Provider], provider_name: str, model_name: str) -> Match | None:
    name = model_name.lower().removeprefix("models/")
    for provider, each in _candidates(providers, provider_name, name):
        if model := provider.find_model(each, all_providers=providers):
            return Match(provider, model, not _is_exact(model, each))
    if (named := find_provider(providers, provider_name)) and named.id == "cursor":
        # It charges for other makers' models at their own prices.
        found = [match for n in makers_names(name) if (match := find_model(providers, "", n))]
        if found:
            return min(found, key=lambda each: each.is_loose)._replace(provider=named)
    return None


def hosts_of(providers: list[Provider], provider_name: str, model_name: str) -> list[ModelInfo]:
    """The model at each provider that may have served it. Empty if the call tells which one did."""
    name = model_name.lower().removeprefix("models/")
    prefix, _, rest = name.partition("/")
    last = name.rpartition("/")[2]
    by_prefix = find_provider(providers, prefix) if rest else None
    is_maker = by_prefix and by_prefix.model_match and by_prefix.model_match.is_match(last)
    if (
        find_provider(providers, provider_name)
        or is_bedrock_id(last)
        or (by_prefix and not is_maker)
    ):
        return []
    listed = (
        provider.find_model(name, all_providers=providers)
        or provider.find_model(last, all_providers=providers)
        for provider in providers
    )
    return [model for model in listed if model]


def _candidates(providers: list[Provider], given: str, name: str) -> Iterator[tuple[Provider, str]]:
    prefix, _, rest = name.partition("/")
    names = [name, rest, name.rpartition("/")[2]] if rest else [name]
    if named := find_provider(providers, given):
        yield from ((named, each) for each in names)
        # Claude Code calls other makers' models too, and its logs do not say whose.
        if named.id != "anthropic" or name.startswith(("claude", "gpt")):
            return
    if rest and (by_prefix := find_provider(providers, prefix)):
        yield by_prefix, rest
    for each in names:
        if is_bedrock_id(each) and (aws := find_provider(providers, "aws")):
            yield aws, each
        yield from ((p, each) for p in providers if p.model_match and p.model_match.is_match(each))


def _is_exact(model: ModelInfo, name: str) -> bool:
    """Whether the name is one that the catalogue spells out, apart from a date or a region."""
    if name.startswith("ft:"):  # a fine-tuned model ends in its owner's names
        name = ":".join(name.split(":")[:2])
    dashed = re.sub(r"-(20\d\d)(\d\d)(\d\d)", r"-\1-\2-\3", name)
    return any(
        is_neutral(each[: found.start()], each[found.end() :])
        for pattern in (re.escape(model.id.lower()), *patterns_of(model.match))
        for each in (name, dashed)
        if (found := re.search(pattern, each)) and found[0]
    )


def patterns_of(clause: MatchLogic) -> Iterator[str]:
    if isinstance(clause, ClauseOr | ClauseAnd):
        for inner in clause.or_ if isinstance(clause, ClauseOr) else clause.and_:
            yield from patterns_of(inner)
    elif isinstance(clause, ClauseRegex):
        yield clause.regex
    else:
        yield from (re.escape(text.lower()) for text in vars(clause).values())

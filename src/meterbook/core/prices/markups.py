"""Which markup turns a call's cost into its amount. Pure."""

from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Annotated, NamedTuple

from msgspec import Meta, Struct

from meterbook.core.dimensions import TEAM, Dimensions
from meterbook.core.prices.model_names import without_date
from meterbook.core.tags import TAG_PREFIX
from meterbook.core.teams import Teams
from meterbook.core.text import Name

# What a markup can name, apart from tags.
NAMED = ("account", TEAM, "model", "provider")


class Markup(Struct, kw_only=True, forbid_unknown_fields=True):
    """A call's amount is its cost times `multiplier`. `where` can name `account`, `team`, `model`,
    `provider` and `tag.NAME`."""

    multiplier: Decimal
    effective_from: Annotated[int | str, Meta(description="A local date, or a time")]
    where: Annotated[
        dict[str, Annotated[list[Name], Meta(min_length=1, max_length=1_000)]], Meta(max_length=20)
    ] = {}


class Sale(NamedTuple):
    """All that decides a call's markup."""

    account: str
    model: str
    provider: str
    tags: Mapping[str, str]
    at_ms: int


def sale_of(call: Dimensions, tags: Mapping[str, str] | None, at_ms: int) -> Sale:
    return Sale(call.account, call.model or call.alias, call.provider, tags or {}, at_ms)


class Markups:
    """One org's. A multiplier is given as text, as an execution keeps it."""

    def __init__(self, by_id: Mapping[str, Markup], teams: Teams) -> None:
        self._teams = teams
        self._ranked = sorted(
            (by_id[markup_id] for markup_id in sorted(by_id)),
            key=lambda markup: (-len(markup.where), -int(markup.effective_from)),
        )
        # Each is filed under the values of one filter, so a call looks at few of them.
        self._filed: dict[tuple[str, str], list[int]] = {}
        for rank, markup in enumerate(self._ranked):
            name, values = min(markup.where.items(), default=("", [""]))
            for value in set(values):
                self._filed.setdefault((name, value), []).append(rank)
        self._names = {name for markup in self._ranked for name in markup.where}

    def find(self, sale: Sale) -> str | None:
        own = {name: self._values(name, sale) for name in self._names} | {"": ("",)}
        near = (self._filed.get((name, value), ()) for name in own for value in own[name])
        for rank in sorted(rank for ranks in near for rank in ranks):
            markup = self._ranked[rank]
            if int(markup.effective_from) <= sale.at_ms and all(
                any(value in wanted for value in own[name]) for name, wanted in markup.where.items()
            ):
                return str(markup.multiplier)
        return None

    def models_for(self, requested: str) -> set[str]:
        """The requested model, and each dated one that a markup names and a reply may name too."""
        named = (model for markup in self._ranked for model in markup.where.get("model", ()))
        return {requested, *(model for model in named if without_date(model) == requested)}

    def _values(self, name: str, sale: Sale) -> Iterable[str]:
        if name == TEAM:
            return (self._teams.at(sale.account, sale.at_ms),)
        if name == "model":
            return sale.model, without_date(sale.model)
        if name.startswith(TAG_PREFIX):
            return (sale.tags.get(name.removeprefix(TAG_PREFIX), ""),)
        return (getattr(sale, name),)

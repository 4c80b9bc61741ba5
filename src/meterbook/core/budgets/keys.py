"""A key that the server has issued, and what it may do."""

from fnmatch import fnmatchcase
from typing import Annotated, Any, NamedTuple

from msgspec import Meta, Struct, structs

from meterbook.core.tags import TAGS_MAX
from meterbook.core.text import Id, Name

# Every issued key begins with this.
KEY_PREFIX = "mb-"

Count = Annotated[int, Meta(ge=1, le=10**12)]
Spares = Annotated[list[Id], Meta(max_length=8)]
_Texts = Annotated[list[Id], Meta(min_length=1, max_length=100)]


class KeyTerms(Struct, kw_only=True, forbid_unknown_fields=True):
    """What a key may do, whether the server issued it or a proxy's file lists it.

    `models` are globs of the requested model. `rpm` and `tpm` count by the minute. `failover` has
    the spares of each upstream. With `names_accounts`, each call may name the account to bill.
    """

    models: _Texts | None = None
    upstreams: _Texts | None = None
    project: Name | None = None
    tags: Annotated[dict[str, Name], Meta(max_length=TAGS_MAX)] | None = None
    rpm: Count | None = None
    tpm: Count | None = None
    max_parallel: Count | None = None
    failover: Annotated[dict[Id, Spares], Meta(max_length=100)] | None = None
    names_accounts: bool = False


class IssuedKey(Struct, array_like=True):
    """One token of a key. `account_id` is its present owner."""

    id: str
    org_id: str
    account_id: str
    expires_ms: int | None
    terms: KeyTerms | None


class Limits(NamedTuple):
    terms: KeyTerms
    expires_ms: int | None

    def has_expired(self, now_ms: int) -> bool:
        return self.expires_ms is not None and self.expires_ms <= now_ms

    def by_field(self) -> dict[str, Any]:
        return structs.asdict(self.terms) | {"expires_at": self.expires_ms}


def within(own: Limits, bound: Limits) -> Limits:
    """A key's own limits where they are the narrower, and the bound's elsewhere.

    `names_accounts` is never handed down.
    """
    mine, most = own.terms, bound.terms
    models = [m for m in mine.models or () if any(_covers(g, m) for g in most.models or ["*"])]
    upstreams = [name for name in mine.upstreams or () if name in (most.upstreams or [name])]
    spares = {
        name: [spare for spare in listed if spare in (most.failover or {}).get(name, ())]
        for name, listed in (mine.failover or {}).items()
    }
    terms = KeyTerms(
        models=models or most.models,
        upstreams=upstreams or most.upstreams,
        project=most.project or mine.project,
        tags=(mine.tags or {}) | (most.tags or {}) or None,
        rpm=_lower(mine.rpm, most.rpm),
        tpm=_lower(mine.tpm, most.tpm),
        max_parallel=_lower(mine.max_parallel, most.max_parallel),
        failover=spares or most.failover,
        names_accounts=mine.names_accounts,
    )
    return Limits(terms, _lower(own.expires_ms, bound.expires_ms))


def widened(own: Limits, bound: Limits) -> str | None:
    """A field in which a key asks for more than the bound allows. Leaving one out asks nothing."""
    asked, allowed = own.by_field(), within(own, bound).by_field()
    allowed["tags"] = {name: allowed["tags"][name] for name in own.terms.tags or ()}
    return next((name for name, value in asked.items() if value and value != allowed[name]), None)


def _lower(one: int | None, other: int | None) -> int | None:
    return min(filter(None, (one, other)), default=None)


def _covers(glob: str, narrower: str) -> bool:
    """Whether the glob is sure to match every model that the narrower one does."""
    if glob in (narrower, "*"):
        return True
    is_plain = set(narrower).isdisjoint("*?[")
    has_only_stars = set(glob).isdisjoint("?[") and "[" not in narrower
    return (is_plain or has_only_stars) and fnmatchcase(narrower, glob)

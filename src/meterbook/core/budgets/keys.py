"""A key that the server has issued, and what it may do."""

from typing import Annotated

from msgspec import Meta, Struct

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

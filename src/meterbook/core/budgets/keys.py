"""A key that the server has issued, and what it may do."""

from typing import Annotated

from msgspec import Meta, Struct

from meterbook.core.tags import TAGS_MAX
from meterbook.core.text import Id, Name

# Every issued key begins with this.
KEY_PREFIX = "mb-"

Count = Annotated[int, Meta(ge=1, le=10**12)]
_Texts = Annotated[list[Id], Meta(min_length=1, max_length=100)]


class KeyTerms(Struct, kw_only=True, forbid_unknown_fields=True):
    """`models` are globs of the requested model. `rpm` and `tpm` count by the minute."""

    models: _Texts | None = None
    upstreams: _Texts | None = None
    project: Name | None = None
    tags: Annotated[dict[str, Name], Meta(max_length=TAGS_MAX)] | None = None
    rpm: Count | None = None
    tpm: Count | None = None
    max_parallel: Count | None = None


class IssuedKey(Struct, array_like=True):
    id: str
    org_id: str
    account_id: str
    expires_ms: int | None
    terms: KeyTerms | None

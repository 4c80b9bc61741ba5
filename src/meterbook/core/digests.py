"""Digests that are stored, and so can never change."""

import struct
from functools import lru_cache
from hashlib import blake2b, sha256

import msgspec

_encode = msgspec.json.Encoder().encode
# It is copied for each digest, which spares reading its parameters again.
_EMPTY = blake2b(digest_size=8)
_EMPTY_128 = blake2b(digest_size=16)
_unpack, _unpack_two = struct.Struct(">q").unpack, struct.Struct(">qq").unpack


def digest64(value: object) -> int:
    """A signed 64-bit digest of a value's JSON."""
    digest = _EMPTY.copy()
    digest.update(_encode(value))
    number: int = _unpack(digest.digest())[0]
    return number


def digest128(value: object) -> tuple[int, int]:
    """A digest of a value's JSON that no other value will have, as two signed 64-bit halves."""
    digest = _EMPTY_128.copy()
    digest.update(_encode(value))
    return _unpack_two(digest.digest())


def secret_digest(secret: str) -> str:
    """The SHA-256 that is a key's id, or a token's stored form.

    LiteLLM uses the same, so a key has one id everywhere.
    """
    try:
        raw = secret.encode(errors="surrogateescape")  # a header's own bytes, UTF-8 or not
    except UnicodeEncodeError:
        raw = secret.encode(errors="replace")
    return sha256(raw).hexdigest()


@lru_cache(maxsize=10_000)
def erased_digest(org_id: str, kind: str, id_: str) -> str:
    """All that is kept of an erased account's or key's id, so that it can still be refused."""
    return blake2b(_encode((org_id, kind, id_)), digest_size=16).hexdigest()

"""Digests that are stored, and so can never change."""

from hashlib import blake2b, sha256

import msgspec

_encode = msgspec.json.Encoder().encode


def digest64(value: object) -> int:
    """A signed 64-bit digest of a value's JSON."""
    return int.from_bytes(blake2b(_encode(value), digest_size=8).digest(), signed=True)


def secret_digest(secret: str) -> str:
    """The SHA-256 that is a key's id, or a token's stored form.

    LiteLLM uses the same, so a key has one id everywhere.
    """
    try:
        raw = secret.encode(errors="surrogateescape")  # a header's own bytes, UTF-8 or not
    except UnicodeEncodeError:
        raw = secret.encode(errors="replace")
    return sha256(raw).hexdigest()

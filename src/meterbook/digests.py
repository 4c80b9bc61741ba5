"""Short digests that are stored, and so can never change."""

from hashlib import blake2b

import msgspec

_encode = msgspec.json.Encoder().encode


def digest64(value: object) -> int:
    """A signed 64-bit digest of a value's JSON."""
    return int.from_bytes(blake2b(_encode(value), digest_size=8).digest(), signed=True)

"""The digest by which a set of labels, tags or attributes is found."""

from hashlib import blake2b

import msgspec

_encode = msgspec.json.Encoder().encode


def digest_of(values: tuple[object, ...]) -> str:
    return blake2b(_encode(values), digest_size=16).hexdigest()

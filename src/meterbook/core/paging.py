"""Pages of a list. A cursor is the sort key of the last item seen, so no page slows with depth."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Callable, Iterable, Sequence
from typing import Annotated, Generic, TypeVar

import msgspec
from msgspec import Meta, Struct

from meterbook.core.errors import BadInput
from meterbook.core.text import check_storable

Item = TypeVar("Item")
Key = TypeVar("Key", bound=tuple[object, ...])

PAGE_SIZE = 100
PAGE_SIZE_MAX = 1_000
Limit = Annotated[int, Meta(ge=1, le=PAGE_SIZE_MAX)]


class Paging(Struct, frozen=True):
    limit: int = PAGE_SIZE
    cursor: str | None = None

    def after(self, key_type: type[Key]) -> Key | None:
        if self.cursor is None:
            return None
        try:
            key = msgspec.json.decode(urlsafe_b64decode(self.cursor + "=="), type=key_type)
        except (ValueError, msgspec.DecodeError):
            raise BadInput("cursor: is not one that this list gave") from None
        for part in key:
            check_storable("cursor", part)
            if isinstance(part, int) and abs(part) >= 2**63:
                raise BadInput("cursor: is not one that this list gave")
        return key

    def take(
        self, rows: Sequence[Item], key_of: Callable[[Item], tuple[object, ...]]
    ) -> tuple[Sequence[Item], str | None]:
        """Given up to `limit + 1` rows, return the page and the cursor of the next."""
        if len(rows) <= self.limit:
            return rows, None
        return rows[: self.limit], cursor_of(key_of(rows[self.limit - 1]))

    def take_ids(self, ids: Iterable[str]) -> tuple[Sequence[str], str | None]:
        """For a list that is held whole, and goes by id."""
        (after,) = self.after(tuple[str]) or ("",)
        return self.take(sorted(each for each in ids if each > after), lambda each: (each,))


def cursor_of(key: tuple[object, ...]) -> str:
    return urlsafe_b64encode(msgspec.json.encode(key)).decode().rstrip("=")


class Page(Struct, Generic[Item]):
    items: list[Item]
    next_cursor: str | None

"""What the server tells a proxy, and what a proxy reports back."""

from typing import Annotated, NamedTuple

from msgspec import Meta, Struct

from meterbook.core.budgets.budget import Budget
from meterbook.core.budgets.keys import IssuedKey
from meterbook.core.prices.finder import OwnPrice, Terms
from meterbook.core.text import Id
from meterbook.core.times import LAST_MS

# Shares are counted in millionths.
WHOLE = 1_000_000

_Amount = Annotated[int, Meta(ge=-(2**62), le=2**62)]
_Number = Annotated[int, Meta(ge=0, le=2**62)]


class OrgPolicy(Struct):
    """One org's blocking budgets."""

    budgets: dict[str, Budget]
    timezone: str
    teams: dict[str, str]


class People(Struct):
    """`owners` has, for each key that has been assigned, a time and its owner from then on.

    An issued key that names accounts is not among them, since its calls say whose they are.
    """

    owners: dict[str, list[tuple[int, str]]] = {}
    offboarded: frozenset[str] = frozenset()


class Access(Struct, kw_only=True):
    """Who may call. `keys` are by their tokens' digests, and `people` by org.

    A key has two tokens while a rotation overlaps. `revoked` has the ids of keys ended for good.
    """

    version: str
    keys: dict[str, IssuedKey]
    revoked: list[str] = []
    people: dict[str, People] = {}


class Policy(Access, kw_only=True):
    """Prices are sent only if there is a budget to keep."""

    currency: str
    orgs: dict[str, OrgPolicy]
    prices: list[OwnPrice]
    terms: Terms
    catalogue: str


class Position(NamedTuple):
    """How far the books have come."""

    event_seq: _Number
    entry_no: _Number


class Use(Struct, array_like=True):
    """A proxy's part in one pool, while other proxies spend from it too.

    `exposure` is what it has spent that is not in the books, with what it has reserved. `room` is
    how much more it has been allowed, and `left` is the limit less the books' figure.
    """

    exposure: _Amount
    room: _Amount
    left: _Amount
    is_busy: bool
    is_waiting: bool


class OrgReport(Struct):
    """With `since`, only the changes after it are asked for. `streams` are the proxy's own."""

    streams: Annotated[list[Id], Meta(max_length=10_000)]
    since: Position | None
    share: Annotated[int, Meta(ge=0, le=WHOLE)]
    uses: dict[str, Use]


class Report(Struct):
    """`version` is that of the proxy's policy. Periods go by `now_ms`, as its calls' times do."""

    proxy_id: Id
    version: str
    now_ms: Annotated[int, Meta(ge=0, le=LAST_MS // 2)]
    orgs: dict[Id, OrgReport]
    is_leaving: bool = False


class Grant(Struct):
    """`share` is of every pool that has no room of its own. `watched` are to be reported too."""

    share: int
    rooms: dict[str, int] = {}
    watched: list[str] = []


class OrgSpend(Struct):
    """By pool. It includes each of the proxy's streams of events up to the number in `marks`."""

    position: Position
    is_whole: bool
    micros: dict[str, int]
    marks: dict[str, int]
    grant: Grant

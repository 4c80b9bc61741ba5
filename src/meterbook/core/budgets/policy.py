"""What the server tells a proxy, and what a proxy reports back."""

from typing import Annotated, NamedTuple

from msgspec import Meta, Struct

from meterbook.core.budgets.budget import Budget
from meterbook.core.budgets.keys import IssuedKey
from meterbook.core.digests import erased_digest
from meterbook.core.ownership import Control, owning
from meterbook.core.prices.finder import OwnPrice, Terms
from meterbook.core.prices.markups import Markup
from meterbook.core.teams import Teams
from meterbook.core.text import Id
from meterbook.core.times import LAST_MS

# Shares are counted in millionths.
WHOLE = 1_000_000
# In one report, or in its answer.
OBJECTS_MAX = 1_000

_Amount = Annotated[int, Meta(ge=-(2**62), le=2**62)]
_Number = Annotated[int, Meta(ge=0, le=2**62)]


class OrgPolicy(Struct):
    """One org's blocking budgets."""

    budgets: dict[str, Budget]
    timezone: str
    teams: dict[str, str]
    earlier_teams: dict[str, list[tuple[int, str]]] = {}

    @property
    def all_teams(self) -> Teams:
        return Teams(self.teams, self.earlier_teams)


class OrgMarkups(Struct):
    by_id: dict[str, Markup]
    teams: Teams


class People(Struct):
    """`controls` has the control events of each key that has been assigned.

    An issued key that names accounts is not among them, since its calls say whose they are.
    """

    controls: dict[str, list[Control]] = {}
    offboarded: frozenset[str] = frozenset()
    # Digests of the erased accounts' ids, and of their keys' ids.
    erased: frozenset[str] = frozenset()

    def has_left(self, org_id: str, account_id: str, key_id: str = "") -> bool:
        return account_id in self.offboarded or bool(
            self.erased
            and {erased_digest(org_id, "account", account_id), erased_digest(org_id, "key", key_id)}
            & self.erased
        )

    def owner_of(self, key_id: str, reported: str, at_ms: int) -> str:
        control = owning(self.controls[key_id], at_ms) if key_id in self.controls else None
        return control.claim.account_id if control else reported


NOBODY = People()


class Access(Struct, kw_only=True):
    """Who may call. `keys` are by their tokens' digests, and `people` by org.

    A key has two tokens while a rotation overlaps. `revoked` has the ids of keys ended for good.
    """

    version: str
    keys: dict[str, IssuedKey]
    revoked: list[str] = []
    people: dict[str, People] = {}


class Policy(Access, kw_only=True):
    """Prices and markups are sent only if there is a budget to keep."""

    currency: str
    orgs: dict[str, OrgPolicy]
    prices: list[OwnPrice]
    terms: Terms
    catalogue: str
    markups: dict[str, OrgMarkups] = {}


class Position(NamedTuple):
    """How far the books have come."""

    event_seq: _Number
    entry_no: _Number


class Use(Struct, array_like=True):
    """A proxy's part in one pool, while other proxies spend from it too.

    `used` is what it has spent, held or reserved that is not in the books, less the reservation of
    the one call by which it may pass its allowance. `left` is the limit less the books' spend.
    `needs` is the room that a waiting call needs, or 0.
    """

    allowance: _Number
    used: _Number
    left: _Amount
    needs: _Number
    is_busy: bool

    @property
    def stake(self) -> int:
        return max(self.allowance, self.used)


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
    """`share` is of every pool that has no allowance. `watched` are to be reported too."""

    share: int
    allowances: dict[str, int] = {}
    watched: list[str] = []


class OrgSpend(Struct):
    """By pool. It includes each of the proxy's streams of events up to the number in `marks`.

    `micros` may be only what was added since the report's position, but `held` is always whole.
    """

    position: Position
    is_whole: bool
    micros: dict[str, int]
    held: dict[str, int]
    marks: dict[str, int]
    grant: Grant


class ObjectNote(Struct, array_like=True):
    """What a proxy knows of a file, a batch or the like. Only proxies read its `content`.

    It is unfinished while its result has still to be fetched. `forget_ms` is 0 for never.
    """

    org_id: Id
    name: Id
    content: Annotated[str, Meta(max_length=2**16)]
    is_unfinished: bool
    forget_ms: _Number


class ObjectReport(Struct):
    """A proxy tells of objects, and asks for some by their org and name, or for unfinished ones."""

    told: Annotated[list[ObjectNote], Meta(max_length=OBJECTS_MAX)] = []
    wanted: Annotated[list[tuple[Id, Id]], Meta(max_length=OBJECTS_MAX)] = []
    wants_unfinished: bool = False

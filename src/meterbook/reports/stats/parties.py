"""Who a statement is for, and who its lines are about."""

from collections.abc import Mapping
from typing import Annotated

from msgspec import Meta, Struct, field

from meterbook.core.calendar import Month
from meterbook.core.dimensions import TEAM
from meterbook.core.errors import BadInput, Forbidden
from meterbook.core.scope import Scope
from meterbook.core.tags import TAG_PREFIX
from meterbook.core.text import Name
from meterbook.reports.stats.cents import Key
from meterbook.reports.stats.query import scoped_filters
from meterbook.storage.log.scan import Basis

OWNERS = (TEAM, "account")


class StatementSelection(Struct, kw_only=True):
    month: Month
    by: Annotated[
        str,
        Meta(
            pattern=r"^(team|account|project|model|tag\.[a-z0-9_-]{1,64})$(?!\n)",
            examples=["team"],
            description="`account`, `team`, `project`, `model` or `tag.NAME`",
        ),
    ] = "account"
    org_id: str | None = None
    basis: Basis = "occurred"
    # One party. Its statement holds nothing of anyone else's.
    account: Name | None = None
    team: Name | None = None
    # Only tags, such as one customer's.
    filters: dict[str, list[str]] = field(default_factory=dict)


class Parties:
    """Gives each figure a key: its party, and then its group on the statement.

    One party's statement is worked out beside all the others, since its cents and its share of a
    fixed cost must be those of its line on the org's.
    """

    def __init__(self, scope: Scope, selection: StatementSelection) -> None:
        if selection.account is not None and selection.team is not None:
            raise BadInput("account, team: give only one")
        if others := [name for name in selection.filters if not name.startswith(TAG_PREFIX)]:
            raise BadInput(
                f"{others[0]}: a statement can be narrowed by account, team and tags only"
            )
        if scope.role == "user" and (selection.by == TEAM or selection.team is not None):
            raise Forbidden("team: a user's statement is their own")
        named = {name: [id_] for name in OWNERS if (id_ := getattr(selection, name)) is not None}
        asked = scoped_filters(scope, selection.filters | named)
        self.by = selection.by
        # Someone who signed in with a key is no party. They see that key's calls alone.
        self.of_key = {"key": asked.pop("key")} if "key" in asked else {}
        self.wanted = {name: asked[name] for name in (*OWNERS, *sorted(asked)) if name in asked}
        self.party = tuple(values[0] for values in self.wanted.values())
        self.has_balances = not (selection.filters or self.of_key)
        self.by_team = TEAM in (self.by, *self.wanted)
        self.columns = list(dict.fromkeys([*self.wanted, self.by, *["account"] * self.by_team]))

    def key_of(self, labels: Mapping[str, str]) -> Key:
        """A label that is not given is empty. Another party is not broken down."""
        party = tuple(
            values[0] if (value := labels.get(name, "")) in values else value
            for name, values in self.wanted.items()
        )
        return *party, labels.get(self.by, "") if party == self.party else ""

    def is_shown(self, key: Key) -> bool:
        return key[:-1] == self.party

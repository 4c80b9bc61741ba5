"""Who is asking. Every operation takes a Scope and checks it itself; routes decide nothing."""

from typing import Literal

from msgspec import Struct

from meterbook.core.dimensions import DEFAULT_ORG
from meterbook.core.errors import Forbidden
from meterbook.core.text import check_name

Role = Literal["service", "admin", "viewer", "ingest", "proxy", "user"]
# What a route or an operation can require. A viewer of one team has a kind of its own.
Kind = Role | Literal["team_viewer"]
# Those who may read statistics beyond their own.
READERS: tuple[Kind, ...] = ("admin", "viewer", "team_viewer")
SENDERS: tuple[Kind, ...] = ("admin", "ingest", "proxy")


class Scope(Struct, frozen=True):
    role: Role
    org_id: str = ""
    account_id: str = ""
    key: str = ""
    sees_tokens: bool = True
    team: str = ""
    # How the audit trail names the caller.
    actor: str = "the command line"
    # The org and the account of the person who answers for the caller, if that is known.
    person: tuple[str, str] = ("", "")

    @property
    def sees_cost(self) -> bool:
        return self.role in ("service", "admin", "viewer")

    def require(self, *roles: Kind) -> None:
        """Raise unless the caller has one of these roles. The service role always passes."""
        if self.role != "service" and ("team_viewer" if self.team else self.role) not in roles:
            for_team = " for one team" if self.team else ""
            raise Forbidden(f"a token with the role {self.role}{for_team} may not do this")

    def org(self, requested: str | None) -> str:
        """The one org that a call is about."""
        return self.org_or_all(requested) or DEFAULT_ORG

    def org_or_all(self, requested: str | None) -> str | None:
        """As `org`, but None, for every org, when the service role names none."""
        if self.role == "service":
            return check_name("org_id", requested) if requested else None
        if requested and requested != self.org_id:
            raise Forbidden("org_id: this token is for another org")
        return self.org_id

    def viewed(self, requested: str | None) -> str:
        """The org, for a caller who may read all of it."""
        self.require("admin", "viewer")
        return self.org(requested)

    def administered(self, requested: str | None) -> str:
        self.require("admin")
        return self.org(requested)


SERVICE = Scope("service")

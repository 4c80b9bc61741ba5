"""Who is asking. Every operation takes a Scope and checks it itself; routes decide nothing."""

from typing import Literal

from msgspec import Struct

from meterbook.core.dimensions import DEFAULT_ORG
from meterbook.core.errors import Forbidden
from meterbook.core.text import check_name

Role = Literal["service", "admin", "ingest", "user"]


class Scope(Struct, frozen=True):
    role: Role
    org_id: str = ""
    account_id: str = ""
    key: str = ""
    sees_tokens: bool = True

    def require(self, *roles: Role) -> None:
        """Raise unless the caller has one of these roles. The service role always passes."""
        if self.role != "service" and self.role not in roles:
            raise Forbidden(f"a token with the role {self.role} may not do this")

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

    def administered(self, requested: str | None) -> str:
        self.require("admin")
        return self.org(requested)


SERVICE = Scope("service")

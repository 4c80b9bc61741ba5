"""The routes for holds."""

from msgspec import Struct

from meterbook.books.admin import holds as releasing
from meterbook.core.paging import Page
from meterbook.core.scope import READERS
from meterbook.core.text import Name
from meterbook.reports.budgets import holds
from meterbook.server.api.inputs import OrgListing
from meterbook.server.api.node import Call
from meterbook.server.api.routing import Router

router = Router("query")


class HoldsOrg(Struct):
    org_id: Name | None = None


@router.route("GET", "/v1/holds", *READERS, "user")
def list_holds(call: Call, params: OrgListing) -> Page[holds.HoldItem]:
    """The calls whose cost is not known, and whose worst case counts under a budget now."""
    return holds.list_holds(call.db, call.scope, params.org_id, params.paging, call.now_ms)


@router.route("DELETE", "/v1/holds/{hold_id}", "admin", status=204)
def release_hold(call: Call, hold_id: str, params: HoldsOrg) -> None:
    """Stop counting a call's worst case. It is safe to repeat."""
    releasing.release_hold(call.db, call.scope, params.org_id, hold_id, call.now_ms)

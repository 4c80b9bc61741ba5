"""The routes that find whom a typed name means, for the dashboard and the commands."""

from typing import Literal

from msgspec import Struct

from meterbook.books.owners import names, printed_ids
from meterbook.core.text import Id, Name
from meterbook.server.api.node import Context
from meterbook.server.api.routing import Router

router = Router("query")


class Typed(Struct, kw_only=True):
    kind: Literal["account", "team", "key", "upstream", "provider", "project"]
    text: Id
    org_id: Name | None = None


@router.route("GET", "/ui/names", "admin", "viewer")
def match_name(context: Context, params: Typed) -> names.Match:
    """Whom some typed text means, or the known names nearest to it."""
    org_id = context.scope.viewed(params.org_id)
    with context.db.read() as tx:
        return names.Names(tx, org_id, params.kind).match(params.text)


@router.route("POST", "/ui/names", "admin", "viewer")
def find_ids(context: Context, body: printed_ids.Printed) -> list[str]:
    """The id for each text. It changes nothing, and is a POST because a text may be a secret."""
    org_id = context.scope.viewed(body.org_id)
    with context.db.read() as tx:
        return printed_ids.find_ids(tx, org_id, body)

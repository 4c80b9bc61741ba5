"""The routes that only the dashboard needs. They keep the access rules, but promise nothing."""

from meterbook.api.node import Call
from meterbook.api.routing import Router
from meterbook.stats import stacks, viewer

router = Router("query")


@router.route("GET", "/ui/viewer", "admin", "user")
def get_viewer(call: Call) -> viewer.Viewer:
    """Who is signed in, and what is true of the whole installation."""
    return viewer.describe_viewer(call.reader, call.scope)


@router.route("GET", "/ui/stacks", "admin", "user")
def get_stacks(call: Call, params: stacks.StackSelection) -> stacks.Stacks:
    """One measure over time, split among the largest values of a dimension."""
    return stacks.stacks(call.reader, call.scope, params, call.now_ms)

"""The command `dead-letters`."""

import sys
from itertools import islice
from typing import Annotated

import typer

from meterbook.cli.api import Api, routed
from meterbook.cli.options import AnyOrg, Json, Limit, checked, group
from meterbook.cli.output import count, print_page
from meterbook.core.errors import NotFound

app = group("Stored events that are in no total, and why.")


@app.command("list")
@routed()
def list_(api: Api, org: AnyOrg = None, limit: Limit = 100, json: Json = False) -> None:
    """Show the dead letters, oldest first."""
    from meterbook.ops.importing.local_collector import list_rejected
    from meterbook.server.api.admin_routes import list_dead_letters

    page = api.collect(list_dead_letters, limit, org_id=org)
    rejected = iter(()) if api.to else list_rejected(api.settings.cpa_wal_folder, org or None)
    page.items += islice(rejected, limit - len(page.items))
    has_more_rejected = not page.next_cursor and any(rejected)
    print_page(
        page,
        json,
        "Org|Event|Revision>|Time|Failures>|Why",
        lambda d: (d.org_id, d.event_id, d.revision, d.event_time, d.failures, d.error_message),
    )
    if has_more_rejected:
        print("There are more; raise --limit to see them.", file=sys.stderr if json else None)


@app.command()
@routed()
def replay(
    api: Api,
    event_id: Annotated[str | None, typer.Argument(help="Default: all of them.")] = None,
    org: AnyOrg = None,
    force: Annotated[
        bool, typer.Option("--force", help="Even if dated in the future, or with a wrong hash.")
    ] = False,
) -> None:
    """Try dead letters again."""
    from meterbook.ingest.collector.dead_letters import Replayed, ReplayRequest
    from meterbook.ops.importing.local_collector import replay_rejected
    from meterbook.server.api.admin_routes import replay_dead_letters

    request = checked(ReplayRequest, org_id=org, event_id=event_id, force=force)
    taken = rejected = 0
    if not api.to:
        outcome = replay_rejected(api.here.db, api.settings.cpa_wal_folder, request)
        taken, rejected = outcome.taken, outcome.rejected
    try:
        result = api.call(replay_dead_letters, body=request)
    except NotFound:
        if not (taken or rejected):
            raise
        result = Replayed()
    api.catch_up()
    print(f"Replayed {count(result.replayed + taken, 'event')}.")
    if rejected:
        print(f"{rejected:,} rejected again, and still kept in {api.settings.cpa_wal_folder}.")
    if result.still_dead:
        print(f"{result.still_dead:,} still dated ahead or with a wrong hash; --force takes them.")

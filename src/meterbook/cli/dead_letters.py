"""The command `dead-letters`."""

import sys
from itertools import islice
from typing import Annotated

import typer

from meterbook.cli.options import AnyOrg, Data, Database, Json, Limit, books, checked, group

app = group("Stored events that are in no total, and why.")


@app.command("list")
def list_(
    org: AnyOrg = None,
    limit: Limit = 100,
    json: Json = False,
    data: Data = None,
    database: Database = None,
) -> None:
    """Show the dead letters, oldest first."""
    from meterbook.cli.output import collect, print_page
    from meterbook.core.scope import SERVICE
    from meterbook.core.system.settings import load_settings
    from meterbook.ingest.collector.dead_letters import list_dead_letters
    from meterbook.ops.importing.local_collector import list_rejected

    with books(data, database) as db:
        page = collect(lambda paging: list_dead_letters(db, SERVICE, org, paging), limit)
    rejected = list_rejected(load_settings(data=data).cpa_wal_folder, org or None)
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
def replay(
    event_id: Annotated[str | None, typer.Argument(help="Default: all of them.")] = None,
    org: AnyOrg = None,
    force: Annotated[
        bool, typer.Option("--force", help="Even if dated in the future, or with a wrong hash.")
    ] = False,
    data: Data = None,
    database: Database = None,
) -> None:
    """Try dead letters again."""
    from meterbook.books.projector.worker import project_all
    from meterbook.cli.output import count
    from meterbook.core.errors import NotFound
    from meterbook.core.scope import SERVICE
    from meterbook.core.system.settings import load_settings
    from meterbook.core.times import now_ms
    from meterbook.ingest.collector.dead_letters import Replayed, ReplayRequest, replay_dead_letters
    from meterbook.ops.importing.local_collector import replay_rejected
    from meterbook.ops.pipeline.folding import fold_all

    request = checked(ReplayRequest, org_id=org, event_id=event_id, force=force)
    folder = load_settings(data=data).cpa_wal_folder
    with books(data, database) as db:
        from_outbox = replay_rejected(db, folder, request)
        try:
            result = replay_dead_letters(db, SERVICE, request, now_ms())
        except NotFound:
            if not (from_outbox.taken or from_outbox.rejected):
                raise
            result = Replayed()
        project_all(db, now_ms)
        fold_all(db, now_ms)
    print(f"Replayed {count(result.replayed + from_outbox.taken, 'event')}.")
    if from_outbox.rejected:
        print(f"{from_outbox.rejected:,} rejected again, and still kept in {folder}.")
    if result.still_dead:
        print(f"{result.still_dead:,} still dated ahead or with a wrong hash; --force takes them.")

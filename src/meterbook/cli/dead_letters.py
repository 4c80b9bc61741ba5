"""`dead-letters`."""

from typing import Annotated

import typer

from meterbook.cli.options import AnyOrg, Data, Database, Json, Limit, books, checked, group

app = group("Stored events that could not be projected.")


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
    from meterbook.ingest.collector.dead_letters import list_dead_letters

    with books(data, database) as db:
        page = collect(lambda paging: list_dead_letters(db, SERVICE, org, paging), limit)
    print_page(
        page,
        json,
        "Org|Event|Revision>|Time|Failures>|Why",
        lambda d: (d.org_id, d.event_id, d.revision, d.event_time, d.failures, d.error_message),
    )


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
    from meterbook.core.scope import SERVICE
    from meterbook.core.times import now_ms
    from meterbook.ingest.collector.dead_letters import ReplayRequest, replay_dead_letters
    from meterbook.ops.pipeline.folding import fold_all

    request = checked(ReplayRequest, org_id=org, event_id=event_id, force=force)
    with books(data, database) as db:
        result = replay_dead_letters(db, SERVICE, request, now_ms())
        project_all(db, now_ms)
        fold_all(db, now_ms)
    print(f"Replayed {count(result.replayed, 'event')}.")
    if result.still_dead:
        print(f"{result.still_dead:,} still dated ahead or with a wrong hash; --force takes them.")

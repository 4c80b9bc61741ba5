"""`serve`, `demo` and `verify`."""

import sys
from itertools import islice
from typing import Annotated

import typer

from meterbook.cli.options import Data, Database, Listen, Timezone, books, say, text

_BREACHES_SHOWN_MAX = 1_000


def serve(
    listen: Listen = None,
    timezone: Timezone = None,
    roles: Annotated[str | None, text("LIST", "Default: collector,pipeline,query.")] = None,
    data: Data = None,
    database: Database = None,
) -> None:
    """Take usage events, keep the books, and answer the API."""
    from meterbook.core.system.settings import load_settings
    from meterbook.server import serve as server

    settings = load_settings(
        listen=listen, timezone=timezone, roles=roles, data=data, database=database
    )
    server.serve(settings, say, is_watched=sys.stdout.isatty())


def demo(
    listen: Listen = None,
    timezone: Timezone = None,
    data: Annotated[str | None, text("DIR", "Default: demo, inside the data folder.")] = None,
    database: Database = None,
) -> None:
    """Serve the dashboard on sample data. It is kept apart from your books."""
    from meterbook.cli.output import progress_bar
    from meterbook.core.system.settings import Settings, load_settings
    from meterbook.server.demo import prepare, serve_demo

    usual = load_settings(listen=listen, timezone=timezone, data=data)
    # Every other setting is about the real books.
    folder = Settings(data=data or str(usual.folder / "demo"))
    settings = Settings(
        data=folder.data,
        database=database or folder.database_url,
        listen=usual.listen,
        timezone=usual.timezone,
        service_token=usual.service_token,
        users_see_tokens=usual.users_see_tokens,
        log_level=usual.log_level,
    )
    with progress_bar("Making sample data") as progress:
        prepare(settings, progress)
    serve_demo(settings, say)


def verify(data: Data = None, database: Database = None) -> None:
    """Check that the books add up. Exits 1 and names each breach if not."""
    from meterbook.cli.output import count, printable
    from meterbook.core.scope import SERVICE
    from meterbook.core.times import now_ms
    from meterbook.ops.verify.invariants import find_breaches
    from meterbook.reports.stats.diagnostics import diagnostics
    from meterbook.reports.stats.query import RangeSelection

    with books(data, database, may_begin=False) as db:
        breaches = list(islice(find_breaches(db), _BREACHES_SHOWN_MAX))
        state = diagnostics(db, SERVICE, RangeSelection(), now_ms())
    for breach in breaches:
        print(printable(breach))
    if breaches:
        more = " or more" if len(breaches) == _BREACHES_SHOWN_MAX else ""
        print(f"error: the books do not add up: {len(breaches):,}{more} found", file=sys.stderr)
        raise typer.Exit(1)
    print(
        f"The books add up: {count(state.head_seq, 'projection event')} checked, "
        f"{count(state.pending_events, 'event')} waiting, "
        f"{count(state.dead_letters, 'dead letter')}."
    )

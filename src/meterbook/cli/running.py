"""`serve` and `verify`."""

import sys
from itertools import islice
from typing import Annotated

import typer

from meterbook.cli.options import Data, Database, Timezone, books, text

_BREACHES_SHOWN_MAX = 1_000


def serve(
    listen: Annotated[str | None, text("HOST:PORT", "Default: 127.0.0.1:27300.")] = None,
    timezone: Timezone = None,
    roles: Annotated[str | None, text("LIST", "Default: collector,pipeline,query.")] = None,
    data: Data = None,
    database: Database = None,
) -> None:
    """Take usage events, keep the books, and answer the API."""
    from meterbook.server import serve as server
    from meterbook.settings import load_settings

    settings = load_settings(
        listen=listen, timezone=timezone, roles=roles, data=data, database=database
    )
    server.serve(settings, lambda line: print(line, flush=True))


def verify(data: Data = None, database: Database = None) -> None:
    """Check that the books add up. Exits 1 and names each breach if not."""
    from meterbook.access.scope import SERVICE
    from meterbook.cli.output import count, printable
    from meterbook.stats.diagnostics import diagnostics
    from meterbook.stats.query import RangeSelection
    from meterbook.times import now_ms
    from meterbook.verify.invariants import find_breaches

    with books(data, database) as db:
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

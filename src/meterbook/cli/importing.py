"""The command `import`."""

import re
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Literal, get_args

import typer

from meterbook.cli.api import server_named
from meterbook.cli.options import (
    Data,
    Database,
    DateOrder,
    DecimalMark,
    Org,
    Timezone,
    To,
    Token,
    pairs,
    text,
)
from meterbook.cli.output import printable
from meterbook.core.errors import BadInput
from meterbook.core.events.event import CODING_TOOLS, CodingTool

Format = Literal["table", "cpa", "keeper", CodingTool]


def import_(
    path: Annotated[
        Path | None,
        typer.Argument(help="A file or a folder. Default: all your coding tools' logs."),
    ] = None,
    format_: Annotated[
        Format | None,
        typer.Option(
            "--format",
            metavar="FORMAT",
            help=f"{', '.join(get_args(Format))}. Default: a table, or a provider's export.",
        ),
    ] = None,
    org: Org = None,
    map_: Annotated[
        list[str] | None, text("FIELD=COLUMN", "Read a field from this column.", "--map")
    ] = None,
    set_: Annotated[
        list[str] | None, text("FIELD=VALUE", "Give every call this value.", "--set")
    ] = None,
    since: Annotated[str | None, text("TIME", "Leave out calls before this.")] = None,
    until: Annotated[str | None, text("TIME", "Leave out calls from this on.")] = None,
    date_order: DateOrder = None,
    decimal_mark: DecimalMark = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check it; store nothing.")] = False,
    replace: Annotated[
        bool, typer.Option("--replace", help="First take back these rows from earlier imports.")
    ] = False,
    anyway: Annotated[
        bool, typer.Option("--anyway", help="Book rows that the books seem to have.")
    ] = False,
    watch: Annotated[bool, typer.Option("--watch", help="Go on as the logs grow.")] = False,
    to: To = None,
    token: Token = None,
    timezone: Timezone = None,
    data: Data = None,
    database: Database = None,
) -> None:
    """Load calls from logs or a file. Running it again adds nothing."""
    from meterbook.cli import import_runs
    from meterbook.cli.status_files import StatusFiles
    from meterbook.cli.status_refresh import leave_figures
    from meterbook.core.system.settings import load_settings
    from meterbook.ingest.sources.table.mapping import FieldMap
    from meterbook.ingest.sources.table.row_fields import TableOptions
    from meterbook.ops.importing.destinations import Books
    from meterbook.ops.importing.following import ALL_TIME, FOLDER
    from meterbook.ops.importing.job import Job
    from meterbook.ops.opening import first_calendar

    def note(line: str) -> None:
        print(printable(line), file=sys.stderr)

    to = server_named(to, data, database)
    is_logs = format_ in CODING_TOOLS or (path is None and format_ is None)
    if path:
        path.stat()
    for is_wrong, problem in (
        (not (path or is_logs), f"--format {format_}: needs the path of a file"),
        (watch and not is_logs, "--watch: is for the logs of coding tools"),
        (map_ and (is_logs or format_ not in (None, "table")), "--map: is only for a table"),
        (to and not token, "--to: needs --token, or METERBOOK_TOKEN"),
        (to and format_ == "keeper", "--to: cannot send Keeper's prices; import on the server"),
    ):
        if is_wrong:
            raise BadInput(problem)
    if path and not is_logs:
        _check_file(path, is_format_given=format_ is not None)
    settings = load_settings(data=data, database=database, timezone=timezone)
    fields = FieldMap(
        _one_each("--map", map_), _one_each("--set", set_) | ({"org_id": org} if org else {})
    )
    places = import_runs.log_places(path, format_, watch) if is_logs else []
    with ExitStack() as stack:
        destination, known = (
            import_runs.open_server(stack, settings, to, token or "", dry_run)
            if to
            else import_runs.open_own_books(stack, settings, dry_run)
        )
        calendar = known or first_calendar(settings)
        within = (
            calendar.parse("--since", since) if since else ALL_TIME[0],
            calendar.parse("--until", until) if until else ALL_TIME[1],
        )
        if within[0] >= within[1]:
            raise BadInput("--until: must be later than --since")
        zone = known.zone if known else import_runs.UnknownZone()
        options = TableOptions(fields, zone, date_order, decimal_mark)
        run = import_runs.Run(Job(destination, options, within, note, replace, anyway), calendar)
        if replace and dry_run:
            run.job.previewed = import_runs.open_previewed(stack, settings, to, token)
        if path and not is_logs:
            run.load_file(format_ or "table", path)
        else:
            run.load_logs(places, settings.folder / FOLDER, watch)
            if isinstance(destination, Books):
                leave_figures(destination.db, StatusFiles(settings, run.job.org_id))
    run.say_how_to_undo(to, data)
    if run.has_failed:
        raise typer.Exit(1)


def _check_file(path: Path, is_format_given: bool) -> None:
    """Refuse a log that has no `--format`. Read as a table, it would lose or repeat counts."""
    if path.is_dir():
        raise BadInput(f"{path}: is a folder; for logs, add --format {', '.join(CODING_TOOLS)}")
    if is_format_given or not path.is_file():
        return
    with path.open("rb") as file:
        start = file.read(2**16)
    for format_, markers in {
        "kilo": [b"SQLite format 3\x00"] if path.name.startswith("kilo") else [],
        "opencode": [b"SQLite format 3\x00"] if path.name.startswith("opencode") else [],
        "openclaw": [b"SQLite format 3\x00"] if path.name.startswith("openclaw") else [],
        "keeper": [b"SQLite format 3\x00"],
        "cpa": [b'"auth_index"', b'"tokens"'],
        "qwen-code": [b'"parentUuid"', b'"sessionId"', b'"parts"'],
        "claude-code": [b'"parentUuid"', b'"sessionId"'],
        "codex": [b'"session_meta"', b'"payload"'],
        "gemini-cli": [b'"projectHash"', b'"sessionId"'],
        "copilot-cli": [b'"session.start"', b'"copilotVersion"'],
        "amp": [b'"T-', b'"messages"'] if path.name.startswith("T-") else [],
        "pi": [b'{"type":"session"', b'"cwd"'],
    }.items():
        if markers and all(marker in start for marker in markers):
            raise BadInput(f"{path.name}: add --format {format_}, or --format table if it is one")


def _one_each(option: str, given: list[str] | None) -> dict[str, str]:
    found = pairs(option, given)
    for name, values in found.items():
        if len(values) > 1:
            raise BadInput(f"{option}: {name} is given twice")
        if re.fullmatch(r"[0-9a-f]{12}(\.\.\.|…)", values[0]):
            # An import may go to other books, and a wrong guess would begin a new account.
            raise BadInput(f"{values[0]} is cut short; meterbook keys list --json has the whole id")
    return {name: values[0] for name, values in found.items()}

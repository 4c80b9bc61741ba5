"""`export` and `statement`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, BinaryIO, Literal

import typer

from meterbook.cli.options import (
    By,
    Data,
    Database,
    End,
    Json,
    Org,
    Start,
    Where,
    books,
    checked,
    pairs,
    text,
)
from meterbook.core.errors import BadInput

if TYPE_CHECKING:
    from meterbook.reports.stats.statement import Statement

Output = Annotated[Path | None, text("FILE", "Default: standard output.", "--output", "-o")]

_KINDS = {"other_month": "for", "topup": "top-ups", "adjustment": "adjustments"}


def export(
    what: Annotated[Literal["requests", "executions", "ledger", "breakdown"], typer.Argument()],
    org: Org = None,
    start: Start = None,
    end: End = None,
    where: Where = None,
    by: By = None,
    basis: Annotated[
        Literal["booked", "occurred"] | None, typer.Option(help="For the ledger or a breakdown.")
    ] = None,
    only: Annotated[
        Literal["unpriced", "unmeasured", "approximate"] | None,
        typer.Option(help="For requests or executions."),
    ] = None,
    format_: Annotated[
        Literal["csv", "jsonl", "parquet"] | None,
        typer.Option("--format", help="Default: the output's ending, or csv."),
    ] = None,
    output: Output = None,
    data: Data = None,
    database: Database = None,
) -> None:
    """Write a list or a breakdown as a file. Default: the last 30 days."""
    from meterbook.core.scope import SERVICE
    from meterbook.core.times import now_ms
    from meterbook.ops.printed_ids import with_whole_ids
    from meterbook.reports.exports import sheets
    from meterbook.reports.exports.formats import MEDIA_TYPES

    ending = output.suffix[1:].lower() if output else ""
    if ending and ending not in MEDIA_TYPES and not format_:
        raise BadInput(f"--output: end it in .{' or .'.join(MEDIA_TYPES)}, or give --format")
    selection = checked(
        sheets.ExportSelection,
        org_id=org,
        start=start,
        end=end,
        filters=pairs("--where", where),
        by=by,
        basis=basis,
        only=only,
        format=format_ or ending or None,
    )
    if selection.format == "parquet" and output is None and sys.stdout.isatty():
        raise BadInput("Parquet is not text; give --output")
    with books(data, database) as db:
        file = sheets.export(db, SERVICE, what, with_whole_ids(db, org, selection), now_ms(), None)
        with _opened(output) as written:
            written.writelines(file.chunks)


def statement(
    month: Annotated[str, text("YYYY-MM", "The month in which things were booked.")],
    by: Annotated[Literal["team", "account", "project"], typer.Option()] = "account",
    org: Org = None,
    csv: Annotated[bool, typer.Option("--csv", help="Write CSV.")] = False,
    json: Json = False,
    data: Data = None,
    database: Database = None,
) -> None:
    """Show what a month booked. It lies between the opening and closing balances."""
    from meterbook.core.scope import SERVICE
    from meterbook.core.times import now_ms
    from meterbook.reports.exports.formats import stream_json
    from meterbook.reports.exports.sheets import export_statement
    from meterbook.reports.stats import statement as statements

    if csv and json:
        raise BadInput("give only one of --csv and --json")
    selection = checked(statements.StatementSelection, month=month, by=by, org_id=org)
    with books(data, database) as db:
        answer = statements.statement(db, db, SERVICE, selection, now_ms())
    if csv:
        sys.stdout.buffer.writelines(export_statement(answer).chunks)
    elif json:
        sys.stdout.buffer.writelines(chain(stream_json(answer, "lines").chunks, [b"\n"]))
    else:
        _print_statement(answer)


@contextmanager
def _opened(output: Path | None) -> Iterator[BinaryIO]:
    """A file appears whole or not at all. A link, a pipe or a device is written, not replaced."""
    if output is None:
        yield sys.stdout.buffer
    elif not output.parent.is_dir():
        raise BadInput(f"--output: there is no folder {output.parent}")
    elif output.is_symlink() or (output.exists() and not output.is_file()):
        with output.open("wb") as written:
            yield written
    else:
        temporary = output.with_name(f"{output.name}.part")
        try:
            with temporary.open("wb") as written:
                yield written
            temporary.replace(output)
        finally:
            temporary.unlink(missing_ok=True)


def _print_statement(answer: "Statement") -> None:
    from decimal import Decimal

    from meterbook.cli.output import amount, label, print_table, printable

    rows, last = [], None
    for line in answer.lines:
        group = "All" if line.group is None else line.name or label(answer.by, line.group)
        what = _KINDS.get(line.kind, line.kind.replace("_", " "))
        what += f" {line.month}" if line.kind == "other_month" else ""
        what += " (on a subscription)" if line.plan == "subscription" else ""
        cents = None if line.spend_cents is None else f"{Decimal(line.spend_cents).scaleb(-2):,f}"
        balance = amount(line.balance_micros, signed=not line.kind.endswith("_balance"))
        counts = (
            line.requests,
            line.unpriced or None,
            line.unmeasured or None,
            line.approximate or None,
        )
        rows.append(("" if (line.group,) == last else group, what, *counts, cents, balance))
        last = (line.group,)
    meta = answer.meta
    state = "" if answer.is_final else " It is not final yet."
    print(
        printable(f"{answer.org_id}, {answer.month} ({meta.timezone}), in {meta.currency}.{state}")
    )
    print_table(
        f"{answer.by.capitalize()}|Line|Requests>|Unpriced>|Unmeasured>|Approximate>|Spend>|Balance>",
        rows,
    )

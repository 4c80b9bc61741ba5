"""`export`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, BinaryIO, Literal

import typer

from meterbook.cli.api import Api, routed
from meterbook.cli.options import (
    By,
    End,
    Org,
    Start,
    Where,
    text,
)
from meterbook.core.errors import BadInput

Output = Annotated[
    str | None, text("FILE", "Or s3://BUCKET/FILE. Default: standard output.", "--output", "-o")
]


@routed()
def export(
    api: Api,
    what: Annotated[
        Literal["requests", "executions", "ledger", "breakdown", "focus"], typer.Argument()
    ],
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
    plans: Annotated[
        Literal["apart"] | None, typer.Option(help="Gives a breakdown's subscriptions a column.")
    ] = None,
    id_: Annotated[str | None, text("ID", "Only the request that has this id.", "--id")] = None,
    after: Annotated[
        int | None, text("SEQ", "The ledger since 0, or since the SEQ that the last run printed.")
    ] = None,
    format_: Annotated[
        Literal["csv", "jsonl", "parquet"] | None,
        typer.Option("--format", help="Default: the output's ending, or csv."),
    ] = None,
    output: Output = None,
) -> None:
    """Write a list or a breakdown as a file. Default: the last 30 days."""
    from meterbook.reports.exports.formats import MEDIA_TYPES
    from meterbook.server.api.file_routes import EXPORTS

    ending = Path(output).suffix[1:].lower() if output else ""
    if ending and ending not in MEDIA_TYPES and not format_:
        raise BadInput(f"--output: end it in .{' or .'.join(MEDIA_TYPES)}, or give --format")
    if (format_ or ending) == "parquet" and output is None and sys.stdout.isatty():
        raise BadInput("Parquet is not text; give --output")
    file = api.call(
        EXPORTS[what],
        org_id=org,
        start=start,
        end=end,
        filters=api.filters(org, where),
        by=by,
        basis=basis,
        id=id_,
        only=only,
        plans=plans,
        after=after,
        format=format_ or ending or None,
    )
    path = Path(output) if output else None
    with _uploaded(output) if output and output.startswith("s3://") else _opened(path) as written:
        written.writelines(file.chunks)
    if file.next_seq:
        print(file.next_seq, file=sys.stdout if output else sys.stderr)


@contextmanager
def _uploaded(url: str) -> Iterator[BinaryIO]:
    from tempfile import TemporaryDirectory

    from meterbook.storage.places import Bucket

    prefix, _, name = url.rpartition("/")
    if not name or prefix == "s3:/":
        raise BadInput("--output: write it like s3://BUCKET/FILE")
    with TemporaryDirectory(prefix="meterbook-export-") as folder:
        bucket, path = Bucket(prefix), Path(folder) / "export"
        with path.open("wb") as written:
            yield written
        bucket.upload(path, name)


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

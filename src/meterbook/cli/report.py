"""`report`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from meterbook.cli.options import (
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

if TYPE_CHECKING:
    from meterbook.stats.query import AnswerMeta


def report(
    org: Org = None,
    start: Start = None,
    end: End = None,
    by: Annotated[str | None, text("DIMENSION", "Break down by this, or by two: a,b.")] = None,
    where: Where = None,
    limit: Annotated[int, typer.Option(metavar="N", help="Rows shown with --by.")] = 50,
    tz: Annotated[str | None, text("ZONE", "Count days in this zone.")] = None,
    json: Json = False,
    data: Data = None,
    database: Database = None,
) -> None:
    """Show spend and usage, by day or by a dimension. Default: the last 30 days."""
    from meterbook.access.scope import SERVICE
    from meterbook.cli.output import print_json
    from meterbook.stats.analysis import Analysis, AnalysisSelection, analysis
    from meterbook.stats.overview import Overview, OverviewSelection, overview
    from meterbook.times import now_ms

    asked = {
        "org_id": org,
        "start": start,
        "end": end,
        "tz": tz,
        "filters": pairs("--where", where),
    }
    answer: Analysis | Overview
    rows: list[tuple[list[str], Any]]
    with books(data, database) as db:
        if by is None:
            answer = overview(db, SERVICE, checked(OverviewSelection, **asked), now_ms())
            rows = [([str(bucket.start.date())], bucket) for bucket in answer.series]
        else:
            selection = checked(AnalysisSelection, by=by, limit=limit, **asked)
            answer = analysis(db, SERVICE, selection, now_ms())
            names = by.split(",")
            rows = [
                ([_label(answer.names, name, getattr(row, name)) for name in names], row)
                for row in answer.rows
            ]
            rows.append((["(all others)", ""][: len(names)], answer.other))
    if json:
        print_json(answer)
        return
    rows = [row for row in rows if row[1].requests or row[1].executions or row[1].amount_micros]
    if rows:
        _print_report((by or "day").split(","), rows, answer.totals, answer.meta)
    elif start or end:
        print("No usage in this range.")
    else:
        print("No usage in the last 30 days. Choose another range with --start and --end.")


def _label(names: dict[str, dict[str, str]], dimension: str, value: str) -> str:
    from meterbook.cli.output import label

    return names.get(dimension, {}).get(value) or label(dimension, value)


def _print_report(
    names: list[str], rows: list[tuple[list[str], Any]], totals: Any, meta: "AnswerMeta"
) -> None:
    from meterbook.cli.output import amount, count, print_table

    columns = {"Requests>": "requests", "Input>": "input_tokens"}
    for heading, measure in (
        ("Cache read>", "cache_read_tokens"),
        ("Cache write>", "cache_write_tokens"),
    ):
        if getattr(totals, measure):
            columns[heading] = measure
    columns["Output>"] = "output_tokens"

    def cells(figures: Any) -> list[object]:
        cost = amount(figures.amount_micros)
        if not figures.amount_micros and (figures.unpriced or figures.unmeasured):
            cost = "unpriced" if figures.unpriced else "unmeasured"
        return [*(getattr(figures, measure) for measure in columns.values()), cost]

    print_table(
        "|".join([*(name.capitalize() for name in names), *columns, f"Cost ({meta.currency})>"]),
        ([*labels, *cells(figures)] for labels, figures in rows),
        ["Total", *[""] * (len(names) - 1), *cells(totals)],
    )
    if names == ["day"]:
        print(f"Days are in {meta.timezone}.")
    if totals.unpriced:
        print(
            f"Not in the cost: {count(totals.unpriced, 'request')} with no price. "
            "See: meterbook ledger settle"
        )
    if totals.unmeasured:
        print(f"Not in the cost: {count(totals.unmeasured, 'request')} with no usage reported.")

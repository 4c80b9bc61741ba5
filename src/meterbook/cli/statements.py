"""`statement` and `close`."""

import sys
from itertools import chain
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from meterbook.cli.options import Data, Database, Json, Month, Org, books, checked, pairs, text
from meterbook.core.errors import BadInput

if TYPE_CHECKING:
    from meterbook.reports.stats.statement import Statement

_KINDS = {"other_month": "for", "topup": "top-ups", "adjustment": "adjustments"}


def close(month: Month, org: Org = None, data: Data = None, database: Database = None) -> None:
    """Make the statements final, up to this month. It cannot be undone."""
    from meterbook.books.admin.closing import CloseRequest, close_month
    from meterbook.books.projector.worker import project_all
    from meterbook.core.scope import SERVICE
    from meterbook.core.times import now_ms

    request = checked(CloseRequest, month=month, org_id=org)
    with books(data, database) as db:
        project_all(db, now_ms)
        closed = close_month(db, SERVICE, request, now_ms)
    if closed.changed:
        print(
            f"Closed {month} and the months before it. What is booked for them now goes on the "
            "next."
        )
    else:
        print(f"{month} was closed on {closed.closed_at:%Y-%m-%d}.")


def statement(
    month: Month,
    by: Annotated[str, typer.Option(help="account, team, project or tag.NAME.")] = "account",
    basis: Annotated[
        Literal["booked", "occurred"],
        typer.Option(help="`booked` goes by when the calls were booked."),
    ] = "occurred",
    account: Annotated[str | None, text("ID", "Only this person's.")] = None,
    team: Annotated[str | None, text("NAME", "Only this team's.")] = None,
    where: Annotated[list[str] | None, text("tag.NAME=VALUE", "Only what has this tag.")] = None,
    org: Org = None,
    csv: Annotated[bool, typer.Option("--csv", help="Write CSV.")] = False,
    json: Json = False,
    data: Data = None,
    database: Database = None,
) -> None:
    """Show a month's spend and balances."""
    from meterbook.core.scope import SERVICE
    from meterbook.core.times import now_ms
    from meterbook.ops.printed_ids import with_whole_ids
    from meterbook.reports.exports.formats import stream_json
    from meterbook.reports.exports.sheets import export_statement
    from meterbook.reports.stats import statement as statements
    from meterbook.reports.stats.parties import StatementSelection

    if csv and json:
        raise BadInput("give only one of --csv and --json")
    selection = checked(
        StatementSelection,
        month=month,
        by=by,
        org_id=org,
        basis=basis,
        account=account,
        team=team,
        filters=pairs("--where", where),
    )
    with books(data, database) as db:
        answer = statements.statement(db, db, SERVICE, with_whole_ids(db, org, selection), now_ms())
    if csv:
        sys.stdout.buffer.writelines(export_statement(answer).chunks)
    elif json:
        sys.stdout.buffer.writelines(chain(stream_json(answer, "lines").chunks, [b"\n"]))
    else:
        _print_statement(answer)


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
    party = answer.account or answer.team or answer.org_id
    state = "" if answer.is_final else " It is not final yet."
    print(printable(f"{party}, {answer.month} ({meta.timezone}), in {meta.currency}.{state}"))
    print_table(
        f"{answer.by.capitalize()}|Line|Requests>|Unpriced>|Unmeasured>|Approximate>|Spend>|Balance>",
        rows,
    )

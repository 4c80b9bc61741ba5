"""`statement` and `close`."""

import sys
from itertools import chain
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from meterbook.cli.api import Api, routed
from meterbook.cli.options import Json, Month, Org, text
from meterbook.core.errors import BadInput

if TYPE_CHECKING:
    from meterbook.reports.stats.statement import Statement

_KINDS = {"other_month": "for", "topup": "top-ups", "adjustment": "adjustments"}


@routed()
def close(
    api: Api,
    month: Month,
    org: Org = None,
) -> None:
    """Make the statements final, up to this month. It cannot be undone."""
    from meterbook.server.api.month_end_routes import close_month

    api.catch_up()
    closed = api.call(close_month, month=month, org_id=org)
    if closed.changed:
        print(
            f"Closed {month} and the months before it. What is booked for them now goes on the "
            "next."
        )
    else:
        print(f"{month} was closed on {closed.closed_at:%Y-%m-%d}.")


@routed()
def statement(
    api: Api,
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
) -> None:
    """Show a month's spend and balances."""
    from meterbook.reports.stats.statement import Statement
    from meterbook.server.api.file_routes import get_statement
    from meterbook.transport.remote import decoded

    if csv and json:
        raise BadInput("give only one of --csv and --json")
    chunks = api.call(
        get_statement,
        month=month,
        by=by,
        org_id=org,
        basis=basis,
        account=api.id(org, "account", account),
        team=api.id(org, "team", team),
        filters=api.filters(org, where),
        format="csv" if csv else "json",
    ).chunks
    if csv or json:
        sys.stdout.buffer.writelines(chain(chunks, [b"\n"] * json))
    else:
        _print_statement(decoded(chunks, Statement))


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

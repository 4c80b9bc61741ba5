"""`statement` and `close`."""

import sys
from itertools import chain
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from meterbook.cli.api import Api, routed
from meterbook.cli.options import Json, Month, Org, text
from meterbook.cli.output import amount, label, print_table, printable
from meterbook.core.errors import BadInput

if TYPE_CHECKING:
    from meterbook.reports.stats.statement import Statement

_KINDS = {"other_month": "for", "topup": "top-ups", "adjustment": "adjustments"}
_DOUBTS = {name: name.capitalize() for name in ("unpriced", "unmeasured", "approximate", "pending")}
_TOKENS = {
    f"{name}_tokens": name.capitalize().replace("_", " ")
    for name in ("input", "cache_read", "cache_write", "output")
}


@routed()
def close(api: Api, month: Month, org: Org = None) -> None:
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
    by: Annotated[str, typer.Option(help="account, team, project, model or tag.NAME.")] = "account",
    basis: Annotated[
        Literal["booked", "occurred"],
        typer.Option(help="`booked` goes by when the calls were booked."),
    ] = "occurred",
    account: Annotated[str | None, text("ID", "Only this person's.")] = None,
    team: Annotated[str | None, text("NAME", "Only this team's.")] = None,
    where: Annotated[list[str] | None, text("tag.NAME=VALUE", "Only what has this tag.")] = None,
    org: Org = None,
    csv: Annotated[bool, typer.Option("--csv", help="Write CSV.")] = False,
    jsonl: Annotated[bool, typer.Option("--jsonl", help="Write JSON lines.")] = False,
    json: Json = False,
) -> None:
    """Show a month's usage, fixed costs and balances."""
    from meterbook.reports.stats.statement import Statement
    from meterbook.server.api.file_routes import get_statement
    from meterbook.transport.remote import decoded

    if csv + jsonl + json > 1:
        raise BadInput("give only one of --csv, --jsonl and --json")
    chunks = api.call(
        get_statement,
        month=month,
        by=by,
        org_id=org,
        basis=basis,
        account=api.id(org, "account", account),
        team=api.id(org, "team", team),
        filters=api.filters(org, where),
        format="csv" if csv else "jsonl" if jsonl else "json",
    ).chunks
    if csv or jsonl or json:
        sys.stdout.buffer.writelines(chain(chunks, [b"\n"] * json))
    else:
        _print_statement(decoded(chunks, Statement))


def _print_statement(answer: "Statement") -> None:
    from decimal import Decimal

    rows, last = [], None
    for line in answer.lines:
        if line.spend_cents is None and not answer.has_prepaid:
            continue
        group = "All" if line.group is None else line.name or label(answer.by, line.group)
        what = _KINDS.get(line.kind, line.kind.replace("_", " "))
        what += f" {line.month}" if line.kind == "other_month" else ""
        what += f": {line.fixed_cost}" if line.fixed_cost else ""
        what += " (on a subscription)" if line.plan == "subscription" else ""
        cents = None if line.spend_cents is None else f"{Decimal(line.spend_cents).scaleb(-2):,f}"
        balance = amount(line.balance_micros, signed=not line.kind.endswith("_balance"))
        cells = {
            answer.by.capitalize(): "" if (line.group,) == last else group,
            "Line": what,
            "Requests>": line.requests,
            **{f"{title}>": getattr(line, name) or None for name, title in _DOUBTS.items()},
            **{
                f"{t}>": getattr(line, n) or None
                for n, t in _TOKENS.items()
                if answer.by == "model"
            },
            "Spend>": cents,
            "Balance>": balance if answer.has_prepaid and not line.fixed_cost else None,
        }
        rows.append(cells)
        last = (line.group,)
    meta, tags = answer.meta, (value for values in answer.tags.values() for value in values)
    party = ", ".join(filter(None, [answer.account_name or answer.account or answer.team, *tags]))
    heading = (answer.org_name or answer.org_id) + f" to {party}" * bool(party)
    state = "" if answer.is_final else " It is not final yet."
    print(printable(f"{heading}, {answer.month} ({meta.timezone}), in {meta.currency}.{state}"))
    used = [title for title in rows[0] if any(row[title] is not None for row in rows)]
    print_table("|".join(used), [tuple(row[title] for title in used) for row in rows])

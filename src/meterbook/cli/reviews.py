"""`reviews`."""

from typing import Annotated

import typer

from meterbook.cli.options import (
    Data,
    Database,
    Json,
    Limit,
    New,
    Org,
    Reason,
    books,
    checked,
    group,
    text,
)
from meterbook.core.errors import BadInput

app = group("Executions whose owner is in doubt.")


@app.command("list")
def list_(
    org: Org = None,
    limit: Limit = 100,
    json: Json = False,
    data: Data = None,
    database: Database = None,
) -> None:
    """Show the open reviews, oldest first."""
    from meterbook.books.admin.reviews import list_reviews
    from meterbook.cli.output import amount, collect, print_page
    from meterbook.core.scope import SERVICE

    with books(data, database) as db:
        page = collect(lambda paging: list_reviews(db, SERVICE, org, paging), limit)
    print_page(
        page,
        json,
        "Event|Time|Key|Reported account|For now|Amount>|Why",
        lambda r: (
            *(r.event_id, r.event_time, r.key, r.reported_account_id),
            "held" if r.billing_scope == "hold_for_review" else "billed to the org",
            *(amount(r.settled_micros), r.reason),
        ),
    )


@app.command()
def resolve(
    event_id: Annotated[str, typer.Argument(help="As `reviews list` shows it.")],
    to_account: Annotated[str | None, text("ID", "Bill this account.")] = None,
    to_org: Annotated[bool, typer.Option("--to-org", help="Bill the org.")] = False,
    dismiss: Annotated[bool, typer.Option("--dismiss", help="Bill nobody.")] = False,
    org: Org = None,
    reason: Reason = None,
    new: New = False,
    data: Data = None,
    database: Database = None,
) -> None:
    """Decide who pays for an execution. Money moves by corrections."""
    from meterbook.books.admin.reviews import Resolution, resolve_review
    from meterbook.cli.output import account, amount, printable
    from meterbook.core.scope import SERVICE
    from meterbook.core.times import now_ms
    from meterbook.ops.printed_ids import with_whole_ids

    chosen = [
        to
        for to, given in (("account", to_account), ("org", to_org), ("dismissed", dismiss))
        if given
    ]
    if len(chosen) != 1:
        raise BadInput("give one of --to-account, --to-org and --dismiss")
    decision = checked(
        Resolution,
        event_id=event_id,
        to=chosen[0],
        org_id=org,
        account_id=to_account,
        reason=reason,
    )
    with books(data, database) as db:
        decision = with_whole_ids(db, org, decision, new, introduces=True)
        item = resolve_review(db, SERVICE, decision, now_ms)
    billed = f"Billed {amount(item.amount_micros)} to {account(item.billed_account_id)}."
    print("Dismissed." if dismiss else printable(billed))


@app.command()
def rejudge(
    key: Annotated[str, typer.Argument(help="The key's id.")],
    org: Org = None,
    data: Data = None,
    database: Database = None,
) -> None:
    """Judge a key's open reviews again. Use it after its control events have arrived."""
    from meterbook.books.admin.reviews import RejudgeRequest, rejudge_key
    from meterbook.cli.output import count
    from meterbook.core.scope import SERVICE
    from meterbook.core.times import now_ms
    from meterbook.ops.printed_ids import with_whole_ids

    request = checked(RejudgeRequest, key=key, org_id=org)
    with books(data, database) as db:
        result = rejudge_key(db, SERVICE, with_whole_ids(db, org, request), now_ms)
    print(f"Closed {count(result.closed, 'review')}; {result.still_open:,} still open.")

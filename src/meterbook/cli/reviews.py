"""`reviews`."""

from typing import Annotated

import typer

from meterbook.cli.api import Api, routed
from meterbook.cli.options import (
    Json,
    Limit,
    New,
    Org,
    Reason,
    group,
    text,
)
from meterbook.cli.output import account, amount, count, print_page, printable
from meterbook.core.errors import BadInput

app = group("Executions whose owner is in doubt.")


@app.command("list")
@routed()
def list_(api: Api, org: Org = None, limit: Limit = 100, json: Json = False) -> None:
    """Show the open reviews, oldest first."""
    from meterbook.server.api.admin_routes import list_reviews

    page = api.collect(list_reviews, limit, org_id=org)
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
@routed()
def resolve(
    api: Api,
    event_id: Annotated[str, typer.Argument(help="As `reviews list` shows it.")],
    to_account: Annotated[str | None, text("ID", "Bill this account.")] = None,
    to_org: Annotated[bool, typer.Option("--to-org", help="Bill the org.")] = False,
    dismiss: Annotated[bool, typer.Option("--dismiss", help="Bill nobody.")] = False,
    org: Org = None,
    reason: Reason = None,
    new: New = False,
) -> None:
    """Decide who pays for an execution. Money moves by corrections."""
    from meterbook.server.api.admin_routes import resolve_review

    chosen = [
        to
        for to, given in (("account", to_account), ("org", to_org), ("dismissed", dismiss))
        if given
    ]
    if len(chosen) != 1:
        raise BadInput("give one of --to-account, --to-org and --dismiss")
    payer = api.id(org, "account", to_account, new, introduces=True)
    item = api.call(
        resolve_review, event_id=event_id, to=chosen[0], org_id=org, account_id=payer, reason=reason
    )
    billed = f"Billed {amount(item.amount_micros)} to {account(item.billed_account_id)}."
    print("Dismissed." if dismiss else printable(billed))


@app.command()
@routed()
def rejudge(
    api: Api,
    key: Annotated[str, typer.Argument(help="The key's id.")],
    org: Org = None,
) -> None:
    """Judge a key's open reviews again. Use it after its control events have arrived."""
    from meterbook.server.api.admin_routes import rejudge_key

    result = api.call(rejudge_key, key=api.id(org, "key", key), org_id=org)
    print(f"Closed {count(result.closed, 'review')}; {result.still_open:,} still open.")

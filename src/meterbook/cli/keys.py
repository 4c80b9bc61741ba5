"""`keys`."""

from collections import Counter
from typing import Annotated

import typer

from meterbook.cli import issuing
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

app = group("Issue keys for the proxy, and say who owns a key.")


app.command()(issuing.create)
app.command()(issuing.edit)
app.command()(issuing.rotate)
app.command()(issuing.revoke)


@app.command("list")
@routed()
def list_(
    api: Api,
    issued: Annotated[
        bool, typer.Option("--issued", help="Only the keys issued here, with their last use.")
    ] = False,
    org: Org = None,
    limit: Limit = 100,
    json: Json = False,
) -> None:
    """Show each key, and the accounts it is billed to. Covers all time."""
    from meterbook.cli.report import print_usage

    if issued:
        issuing.list_issued(api, org, limit, json)
    else:
        ever = {"org_id": org, "start": "2000-01-01", "end": "9999-01-01"}
        print_usage(api, ever, "key,account", limit, json)


@app.command()
@routed()
def assign(
    api: Api,
    key: Annotated[str, typer.Argument(help="Its id as listed, its name, or the key itself.")],
    account: Annotated[str, text("ID", "Its owner.")],
    from_: Annotated[str, text("TIME", "From this time, or the beginning of this date.", "--from")],
    commit: Annotated[bool, typer.Option("--commit", help="Do it.")] = False,
    new: New = False,
    org: Org = None,
    reason: Reason = None,
    json: Json = False,
) -> None:
    """Give a key an owner, and move its past spend there. Shows a preview."""

    from meterbook.books.admin.assigning import Assigned, Moved
    from meterbook.cli.output import amount, count, label, print_json, print_table, printable
    from meterbook.core.calendar import calendar_for
    from meterbook.server.api.admin_routes import assign_key

    # Checked here too, so that a refusal names the option, not the API's field.
    calendar_for("UTC").parse("--from", from_)
    # The key is found by rules of its own, since it may be given in the clear.
    account = api.ids(org, "account", [account], new, introduces=True)[0]
    executions, micros = Counter[str](), Counter[str]()
    for result in api.steps(
        assign_key,
        key=key,
        account_id=account,
        effective_from=from_,
        org_id=org,
        commit=commit,
        reason=reason,
    ):
        for part in result.moved:
            executions[part.from_account_id] += part.executions
            micros[part.from_account_id] += part.amount_micros
    if json:
        moved = [Moved(old, executions[old], micros[old]) for old in executions]
        print_json(Assigned(commit, result.key, moved, None, result.next_owner))
        return
    if executions:
        rows = [(label("account", old), n, amount(micros[old])) for old, n in executions.items()]
        print_table("From|Executions>|Amount>", rows)
    change = f"{amount(micros.total())} on {count(executions.total(), 'execution')} to {account}"
    done = f"Moved {change}, who is billed for this key from now on too."
    preview = f"This would move {change}, and bill later calls there."
    if later := result.next_owner:
        until = f"From {later.since:%Y-%m-%d %H:%M} UTC the key stays with {later.account_id}."
        done, preview = f"Moved {change}. {until}", f"This would move {change}. {until}"
    print(printable(done if commit else f"{preview} To do it, add --commit."))

"""`channels` and `alerts`."""

from typing import Annotated

import typer

from meterbook.cli.options import Data, Database, Json, Limit, Org, books, checked, group, text
from meterbook.core.errors import Conflict

ChannelId = Annotated[str, typer.Argument(metavar="ID", help="A name of your choice.")]

app = group("Where alerts go.")


@app.command("set")
def set_(
    channel_id: ChannelId,
    webhook: Annotated[str | None, text("URL", "Post signed JSON there.")] = None,
    secret: Annotated[str | None, text("whsec_...", "To sign with. Default: a new one.")] = None,
    apprise: Annotated[
        str | None, text("URL", "Slack, e-mail, Teams and more, as Apprise names them.")
    ] = None,
    alert: Annotated[list[str] | None, text("TYPE", "Only these kinds. Can be repeated.")] = None,
    org: Org = None,
    data: Data = None,
    database: Database = None,
) -> None:
    """Make a channel, or replace it."""
    from meterbook.core.scope import SERVICE
    from meterbook.ops.alerts.channels import ChannelRequest, set_channel

    request = checked(
        ChannelRequest, org_id=org, webhook=webhook, secret=secret, apprise=apprise, alerts=alert
    )
    with books(data, database) as db:
        made = set_channel(db, SERVICE, channel_id, request).secret
    print(f"Its secret, shown this once: {made}" if made else "Set the channel.")


@app.command("list")
def list_(
    org: Org = None,
    limit: Limit = 1_000,
    json: Json = False,
    data: Data = None,
    database: Database = None,
) -> None:
    """Show the channels, and how their last deliveries went."""
    from meterbook.cli.output import collect, print_page
    from meterbook.core.scope import SERVICE
    from meterbook.ops.alerts.channels import list_channels

    with books(data, database) as db:
        page = collect(lambda paging: list_channels(db, SERVICE, org, paging), limit)
    print_page(
        page,
        json,
        "Id|To|Waiting>|Last tried|Problem",
        lambda c: (c.id, c.where, c.waiting, c.last_tried_at, c.problem),
    )


@app.command("test")
def try_(
    channel_id: ChannelId,
    kind: Annotated[str, typer.Option("--type", help="The kind of alert.")] = "budget.threshold",
    org: Org = None,
    data: Data = None,
    database: Database = None,
) -> None:
    """Send a sample alert now."""
    from meterbook.core.scope import SERVICE
    from meterbook.core.times import now_ms
    from meterbook.ops.alerts.history import AlertTrial, send_sample

    with books(data, database) as db:
        problem = send_sample(
            db, SERVICE, channel_id, checked(AlertTrial, org_id=org, type=kind), now_ms()
        ).problem
    if problem:
        raise Conflict(f"it was not delivered: {problem}")
    print("Delivered.")


@app.command()
def remove(
    channel_id: ChannelId, org: Org = None, data: Data = None, database: Database = None
) -> None:
    """Remove a channel, and what waits for it."""
    from meterbook.core.scope import SERVICE
    from meterbook.ops.alerts.channels import remove_channel

    with books(data, database) as db:
        remove_channel(db, SERVICE, org, channel_id)
    print("Removed it.")


def alerts(
    org: Org = None,
    limit: Limit = 50,
    json: Json = False,
    data: Data = None,
    database: Database = None,
) -> None:
    """Show the latest alerts, and whether they were delivered."""
    from meterbook.cli.output import collect, print_page
    from meterbook.core.scope import SERVICE
    from meterbook.ops.alerts.history import list_alerts

    with books(data, database) as db:
        page = collect(lambda paging: list_alerts(db, SERVICE, org, paging), limit)
    print_page(
        page,
        json,
        "When|Alert|Channels",
        lambda a: (
            a.created_at,
            a.message,
            ", ".join(f"{d.channel_id}: {d.state}" for d in a.deliveries),
        ),
    )

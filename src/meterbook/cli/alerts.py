"""`channels` and `alerts`."""

from typing import Annotated

import typer

from meterbook.cli.api import Api, routed
from meterbook.cli.options import Json, Limit, Org, OwnId, group, text
from meterbook.cli.output import print_page
from meterbook.core.errors import Conflict

app = group("Where alerts go.")


@app.command("set")
@routed(begins="if named")
def set_(
    api: Api,
    channel_id: OwnId,
    webhook: Annotated[str | None, text("URL", "Post signed JSON there.")] = None,
    secret: Annotated[str | None, text("whsec_...", "To sign with. Default: a new one.")] = None,
    apprise: Annotated[
        str | None, text("URL", "Slack, e-mail, Teams and more, as Apprise names them.")
    ] = None,
    alert: Annotated[list[str] | None, text("TYPE", "Only these kinds. Can be repeated.")] = None,
    org: Org = None,
) -> None:
    """Make a channel, or replace it."""
    from meterbook.server.api.control_routes import set_channel

    made = api.call(
        set_channel,
        channel_id,
        org_id=org,
        webhook=webhook,
        secret=secret,
        apprise=apprise,
        alerts=alert,
    ).secret
    print(f"Its secret, shown this once: {made}" if made else "Set the channel.")


@app.command("list")
@routed()
def list_(api: Api, org: Org = None, limit: Limit = 1_000, json: Json = False) -> None:
    """Show the channels, and how their last deliveries went."""
    from meterbook.server.api.control_routes import list_channels

    page = api.collect(list_channels, limit, org_id=org)
    print_page(
        page,
        json,
        "Id|To|Waiting>|Last tried|Problem",
        lambda c: (c.id, c.where, c.waiting, c.last_tried_at, c.problem),
    )


@app.command("test")
@routed()
def try_(
    api: Api,
    channel_id: OwnId,
    kind: Annotated[str, typer.Option("--type", help="The kind of alert.")] = "budget.threshold",
    org: Org = None,
) -> None:
    """Send a sample alert now."""
    from meterbook.server.api.control_routes import try_channel

    if problem := api.call(try_channel, channel_id, org_id=org, type=kind).problem:
        raise Conflict(f"it was not delivered: {problem}")
    print("Delivered.")


@app.command()
@routed()
def remove(api: Api, channel_id: OwnId, org: Org = None) -> None:
    """Remove a channel, and what waits for it."""
    from meterbook.server.api.control_routes import remove_channel

    api.call(remove_channel, channel_id, org_id=org)
    print("Removed it.")


@routed()
def alerts(api: Api, org: Org = None, limit: Limit = 50, json: Json = False) -> None:
    """Show the latest alerts, and whether they were delivered."""
    from meterbook.server.api.control_routes import list_alerts

    page = api.collect(list_alerts, limit, org_id=org)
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

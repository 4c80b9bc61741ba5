"""`markups`."""

from typing import Annotated

from meterbook.cli.api import Api, routed
from meterbook.cli.options import Json, Limit, New, Org, OwnId, group, text
from meterbook.cli.output import print_page, printable

app = group("What a call is charged, as a multiple of its cost.")


@app.command("set")
@routed(begins=True)
def set_(
    api: Api,
    markup_id: OwnId,
    multiplier: Annotated[str, text("DECIMAL", "1.25 adds a quarter to the cost.")],
    effective_from: Annotated[str, text("TIME", "For the calls from this date or time on.")],
    where: Annotated[
        list[str] | None,
        text("DIMENSION=VALUE", "Only for an account, team, model, provider or tag.NAME."),
    ] = None,
    new: New = False,
    org: Org = None,
) -> None:
    """Make a markup, or replace it whole. Amounts already settled do not change."""
    from meterbook.server.api.admin_routes import set_markup

    given = {"multiplier": multiplier, "effective_from": effective_from}
    api.call(set_markup, markup_id, org_id=org, where=api.filters(org, where, new), **given)
    print(printable(f"Set the markup {markup_id}."))
    print("For calls that are already booked, run: meterbook ledger reprice")


@app.command("list")
@routed()
def list_(api: Api, org: Org = None, limit: Limit = 1_000, json: Json = False) -> None:
    """Show the markups."""
    from meterbook.server.api.admin_routes import list_markups

    print_page(
        api.collect(list_markups, limit, org_id=org),
        json,
        "Id|Times>|From|For",
        lambda m: (
            *(m.id, m.multiplier, m.effective_from),
            " ".join(f"{name}={','.join(of)}" for name, of in m.where.items()) or "every call",
        ),
    )


@app.command()
@routed()
def remove(api: Api, markup_id: OwnId, org: Org = None) -> None:
    """Remove a markup. Amounts already settled do not change."""
    from meterbook.server.api.admin_routes import remove_markup

    api.call(remove_markup, markup_id, org_id=org)
    print("Removed it.")

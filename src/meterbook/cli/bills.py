"""`bills` and `reconcile`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from meterbook.cli.api import Api, routed
from meterbook.cli.options import (
    DateOrder,
    DecimalMark,
    Json,
    Month,
    New,
    Org,
    checked,
    group,
    text,
)
from meterbook.cli.output import amount, count, print_json, print_page, print_table, printable

if TYPE_CHECKING:
    from meterbook.ingest.sources.bills.bill import Bill

app = group("Providers' bills, to check the books against.")

BillName = Annotated[str, text("NAME", "Tells two accounts with one provider apart.")]
Provider = Annotated[str, text("NAME", "Whose bill it is.")]


@app.command()
@routed(begins=True)
def load(
    api: Api,
    file: Annotated[Path, typer.Argument(help="A cost export, a FOCUS file, or day,model,amount.")],
    provider: Annotated[str | None, text("NAME", "If the file does not name it.")] = None,
    name: BillName = "",
    org: Org = None,
    date_order: DateOrder = None,
    decimal_mark: DecimalMark = None,
    new: New = False,
) -> None:
    """Store a bill. Its days replace those of an earlier copy. No total changes."""
    from meterbook.ingest.sources.bills.files import read_bill

    provider = api.id(org, "provider", provider, new, introduces=True)
    _store(api, read_bill(file, provider, date_order, decimal_mark), name, org)


@app.command()
@routed(begins=True)
def fetch(
    api: Api,
    provider: Annotated[Literal["anthropic", "openai"], typer.Option()],
    month: Month,
    name: BillName = "",
    base_url: Annotated[str | None, text("URL", "Default: the provider's own.")] = None,
    org: Org = None,
) -> None:
    """Store a bill from a cost API. It needs ANTHROPIC_ADMIN_KEY or OPENAI_ADMIN_KEY."""
    from meterbook.books.admin.closing import CloseRequest
    from meterbook.core.calendar import calendar_for, range_of
    from meterbook.ingest.sources.bills.apis import fetch_bill

    within = range_of(checked(CloseRequest, month=month).month, calendar_for("UTC"))
    _store(api, fetch_bill(provider, *within, base_url), name, org)


@app.command("list")
@routed()
def list_(api: Api, org: Org = None, json: Json = False) -> None:
    """Show the bills that are stored."""
    from meterbook.server.api.month_end_routes import list_bills

    page = api.collect(list_bills, 10_000, org_id=org)
    print_page(
        page,
        json,
        "Provider|Name|From|To|Days>|Billed>",
        lambda b: (b.provider, b.name, b.first_day, b.last_day, b.days, amount(b.billed_micros)),
    )


@app.command()
@routed()
def remove(api: Api, provider: Provider, name: BillName = "", org: Org = None) -> None:
    """Forget all the days of a provider's bill under one name."""
    from meterbook.server.api.month_end_routes import remove_bill

    api.call(remove_bill, provider, org_id=org, name=name)
    print("Removed.")


@routed()
def reconcile(
    api: Api,
    month: Month,
    provider: Provider,
    org: Org = None,
    json: Json = False,
) -> None:
    """Check the books against a provider's bill."""
    from meterbook.reports.reconciling.causes import EXPLAINED
    from meterbook.server.api.month_end_routes import get_reconciliation

    answer = api.call(get_reconciliation, month=month, provider=provider, org_id=org)
    if json:
        print_json(answer)
        return
    if answer.explained_per_mille is not None:
        print(
            "The books explain {}.{}% of this bill.".format(*divmod(answer.explained_per_mille, 10))
        )
    billed, booked = amount(answer.billed_micros), amount(answer.booked_micros)
    print(
        f"Over {count(answer.days, 'day')} (UTC), in {answer.currency}: billed {billed}, booked "
        f"{booked}."
    )
    if answer.booked_on_other_days_micros:
        print(f"Booked on days that the bill lacks: {amount(answer.booked_on_other_days_micros)}")
    if rows := [row for row in answer.rows if row.cause not in EXPLAINED]:
        print()
        print_table(
            "Day|Model|Billed>|Booked>|Difference>|Likely cause",
            [
                (
                    r.day,
                    r.model,
                    amount(r.billed_micros),
                    amount(r.booked_micros),
                    amount(r.difference_micros, True),
                    r.cause,
                )
                for r in rows
            ],
        )
        print()
    for each in answer.causes:
        print(printable(f"{each.cause}, {amount(each.difference_micros, True)}: {each.remedy}"))


def _store(api: Api, bill: "Bill", name: str, org: str | None) -> None:
    from meterbook.server.api.month_end_routes import store_bill

    lines = [(*place, *charge) for place, charge in bill.charges.items()]
    stored = api.call(
        store_bill, org_id=org, name=name, lines=lines, currency=bill.currency, places=bill.places
    ).items
    for each in stored:
        days = f"{count(each.days, 'day')}, {each.first_day} to {each.last_day}"
        print(printable(f"Stored {amount(each.billed_micros)} from {each.provider}: {days}."))
        if each.replaced_micros is not None:
            print(
                f"It replaces {amount(each.replaced_micros)} that an earlier bill had for these "
                "days. If that was another account's, load that one again, with a --name."
            )
        print(
            printable(
                f"Next: meterbook reconcile --month {each.last_day:%Y-%m} --provider "
                f"{each.provider}"
            )
        )
    if others := bill.other_services:
        names = ", ".join(name for name, _ in others.most_common(10)) + ", ..." * (len(others) > 10)
        print(
            printable(
                f"Left out {count(others.total(), 'row')} for services that are not AI: {names}."
            )
        )
    if not stored:
        print("The bill has no days yet.")

"""`prices`."""

from pathlib import Path
from typing import Annotated

import typer

from meterbook.cli.options import Data, Database, Json, Limit, books, checked, group, text
from meterbook.core.errors import BadInput

app = group("Your own prices, and your terms for the catalogue's.")


@app.command()
def load(
    file: Annotated[Path, typer.Argument(help="A TOML file of [[prices]] tables.")],
    data: Data = None,
    database: Database = None,
) -> None:
    """Add dated prices. Amounts already settled do not change."""
    from meterbook.books.prices.operator_prices import add_prices, read_price_file
    from meterbook.cli.output import count
    from meterbook.core.scope import SERVICE
    from meterbook.core.times import now_ms

    given = read_price_file(file)
    with books(data, database) as db:
        result = add_prices(db, SERVICE, given, now_ms())
    print(f"Added {count(result.added, 'price')}; {result.unchanged:,} already there.")


@app.command("list")
def list_(
    model: Annotated[str | None, text("NAME", "Only this model's.")] = None,
    limit: Limit = 1_000,
    json: Json = False,
    data: Data = None,
    database: Database = None,
) -> None:
    """Show your prices, per million tokens."""
    from meterbook.books.prices.operator_prices import list_prices
    from meterbook.cli.output import collect, print_page
    from meterbook.core.scope import SERVICE

    with books(data, database) as db:
        page = collect(lambda paging: list_prices(db, SERVICE, model, paging), limit)
    print_page(
        page,
        json,
        "Id>|Model|Provider|Tier|From|Input>|Output>|Read>|Write>|Write 1h>|Search>|Times>|Also",
        lambda p: (
            *(p.id, p.model, p.provider, p.tier, p.effective_from, p.input, p.output),
            *(p.cache_read, p.cache_write, p.cache_write_1h, p.web_search, p.multiplier),
            ", ".join(
                [f"same as {p.same_as}"] * bool(p.same_as)
                + [f"{unit} {rate}" for unit, rate in p.units.items()]
                + [f">{band.above_input_tokens:,}" for band in p.long_context]
            ),
        ),
    )


@app.command()
def update(
    from_: Annotated[
        str | None, text("FILE_OR_URL", "Default: the setting catalogue_url.", "--from")
    ] = None,
    json: Json = False,
    data: Data = None,
    database: Database = None,
) -> None:
    """Store a newer catalogue. Amounts already settled do not change."""
    from meterbook.books.prices.catalogue_store import BYTES_MAX, download, store_catalogue
    from meterbook.cli.output import count, print_json, printable
    from meterbook.core.scope import SERVICE
    from meterbook.core.system.settings import load_settings
    from meterbook.core.times import now_ms

    if from_ is None or "://" in from_:
        content = download(from_ or load_settings(data=data).catalogue_url)
    else:
        with Path(from_).open("rb") as file:
            content = file.read(BYTES_MAX + 1)
    with books(data, database) as db:
        result = store_catalogue(db, SERVICE, content, now_ms())
    if json:
        print_json(result)
    elif result.changed:
        print(f"Stored {result.version}, with {count(result.new_model_count, 'new model')}.")
        for name in result.new_models:
            print(f"  {printable(name)}")
        print("To price earlier calls that had no price, run: meterbook ledger settle --commit")
    else:
        print(f"That catalogue is already in use: {result.version}.")


@app.command()
def catalogue(
    multiplier: Annotated[str | None, text("DECIMAL", "A markup: 1.1 adds a tenth.")] = None,
    exchange_rate: Annotated[
        str | None, text("DECIMAL", "What one US dollar costs in the books' currency.")
    ] = None,
    provider: Annotated[
        str | None, text("NAME", "Set --multiplier for this provider alone.")
    ] = None,
    data: Data = None,
    database: Database = None,
) -> None:
    """Show or set the catalogue's markup and exchange rate."""
    from msgspec import to_builtins

    from meterbook.books.prices.catalogue_terms import (
        CatalogueTerms,
        catalogue_terms,
        set_catalogue_terms,
    )
    from meterbook.core.scope import SERVICE

    if provider and not multiplier:
        raise BadInput("--provider: needs --multiplier")
    with books(data, database) as db:
        terms = catalogue_terms(db, SERVICE)
        wanted = to_builtins(terms)
        if multiplier:
            target = wanted["providers"].setdefault(provider, {}) if provider else wanted
            target["multiplier"] = multiplier
        wanted["exchange_rate"] = exchange_rate or terms.exchange_rate
        if multiplier or exchange_rate:
            terms = set_catalogue_terms(db, SERVICE, checked(CatalogueTerms, **wanted))
    print(f"Multiplier: {terms.multiplier}\nExchange rate: {terms.exchange_rate or 'none'}")
    for name, each in (terms.providers or {}).items():
        print(f"Multiplier for {name}: {each.multiplier}")

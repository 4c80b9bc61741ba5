"""`prices`."""

from pathlib import Path
from typing import Annotated

import typer

from meterbook.cli.api import Api, routed
from meterbook.cli.options import Json, Limit, group, text
from meterbook.cli.output import count, print_json, print_page, printable
from meterbook.core.errors import BadInput
from meterbook.core.scope import SERVICE
from meterbook.core.times import now_ms

app = group("Your own prices, and your terms for the catalogue's.")


@app.command()
@routed(begins=True)
def load(
    api: Api,
    file: Annotated[Path, typer.Argument(help="A TOML file of [[prices]] tables.")],
) -> None:
    """Add dated prices. Amounts already settled do not change."""
    from meterbook.books.prices.operator_prices import PriceList, read_price_file
    from meterbook.server.api.admin_routes import add_prices

    given = read_price_file(file)
    result = api.call(add_prices, body=PriceList(given))
    print(f"Added {count(result.added, 'price')}; {result.unchanged:,} already there.")


@app.command("list")
@routed(begins=True)
def list_(
    api: Api,
    model: Annotated[str | None, text("NAME", "Only this model's.")] = None,
    limit: Limit = 1_000,
    json: Json = False,
) -> None:
    """Show your prices, per million tokens."""
    from meterbook.server.api.admin_routes import list_prices

    page = api.collect(list_prices, limit, model=model)
    print_page(
        page,
        json,
        "Id>|Model|Provider|Tier|From|Input>|Output>|Read>|Write>|Write 1h>|Search>|Times>|Also",
        lambda p: (
            *(p.id, p.model, p.provider, p.tier, p.effective_from, p.input, p.output),
            *(p.cache_read, p.cache_write, p.cache_write_1h, p.web_search, p.multiplier),
            ", ".join(
                [f"same as {p.same_as}"] * bool(p.same_as)
                + [f"org {p.org_id}"] * bool(p.org_id)
                + [f"{unit} {rate}" for unit, rate in p.units.items()]
                + [f">{band.above_input_tokens:,}" for band in p.long_context]
            ),
        ),
    )


@app.command()
@routed(begins=True)
def update(
    api: Api,
    from_: Annotated[
        str | None, text("FILE_OR_URL", "Default: the setting catalogue_url.", "--from")
    ] = None,
    json: Json = False,
) -> None:
    """Store a newer catalogue. Amounts already settled do not change."""
    from meterbook.books.prices.catalogue_store import BYTES_MAX, download, store_catalogue
    from meterbook.server.api.admin_routes import update_catalogue

    if from_ is None:
        result = api.call(update_catalogue)
    elif api.to:
        raise BadInput("--from: cannot be given with --to; a server fetches its own catalogue_url")
    else:
        if "://" in from_:
            content = download(from_)
        else:
            with Path(from_).open("rb") as file:
                content = file.read(BYTES_MAX + 1)
        result = store_catalogue(api.here.db, SERVICE, content, now_ms())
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
@routed(begins=True)
def catalogue(
    api: Api,
    multiplier: Annotated[str | None, text("DECIMAL", "A markup: 1.1 adds a tenth.")] = None,
    exchange_rate: Annotated[
        str | None, text("DECIMAL", "What one US dollar costs in the books' currency.")
    ] = None,
    provider: Annotated[
        str | None, text("NAME", "Set --multiplier for this provider alone.")
    ] = None,
) -> None:
    """Show or set the catalogue's markup and exchange rate."""
    from msgspec import to_builtins

    from meterbook.server.api.admin_routes import get_catalogue_terms, set_catalogue_terms

    if provider and not multiplier:
        raise BadInput("--provider: needs --multiplier")
    terms = api.call(get_catalogue_terms)
    wanted = to_builtins(terms)
    if multiplier:
        target = wanted["providers"].setdefault(provider, {}) if provider else wanted
        target["multiplier"] = multiplier
    wanted["exchange_rate"] = exchange_rate or terms.exchange_rate
    if multiplier or exchange_rate:
        terms = api.call(set_catalogue_terms, **wanted)
    print(f"Multiplier: {terms.multiplier}\nExchange rate: {terms.exchange_rate or 'none'}")
    for name, each in (terms.providers or {}).items():
        print(f"Multiplier for {name}: {each.multiplier}")

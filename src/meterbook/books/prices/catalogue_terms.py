"""The operator's terms for the catalogue: a markup, an exchange rate, and providers' discounts."""

from decimal import Decimal
from typing import Annotated

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType

from meterbook.core.errors import BadInput
from meterbook.core.money import check_decimal, plain
from meterbook.core.prices.own_price import DECIMAL_PLACES_MAX, MULTIPLIER_MAX, RATE_MAX
from meterbook.core.scope import Scope
from meterbook.storage.audit import record_change
from meterbook.storage.database import Database
from meterbook.storage.installation import change_installation, read_installation
from meterbook.storage.transaction import Transaction


class ProviderTerms(Struct, forbid_unknown_fields=True):
    multiplier: Decimal


class CatalogueTerms(Struct, forbid_unknown_fields=True):
    """`exchange_rate` is what one US dollar costs in the books' currency.

    A provider's multiplier applies on top of the general one. A change that leaves `providers` out
    keeps them.
    """

    multiplier: Decimal = Decimal(1)
    exchange_rate: Decimal | None = None
    providers: Annotated[dict[str, ProviderTerms], Meta(max_length=200)] | UnsetType = UNSET


def catalogue_terms(db: Database, scope: Scope) -> CatalogueTerms:
    scope.require()
    with db.read() as tx:
        stored = read_installation(tx)
    providers = {name: ProviderTerms(each) for name, each in stored.provider_multipliers.items()}
    return CatalogueTerms(stored.catalogue_multiplier, stored.catalogue_exchange_rate, providers)


def set_catalogue_terms(db: Database, scope: Scope, terms: CatalogueTerms) -> CatalogueTerms:
    scope.require()
    check_decimal("multiplier", terms.multiplier, MULTIPLIER_MAX, DECIMAL_PLACES_MAX)
    rate = terms.exchange_rate
    with db.read() as tx:
        if rate is not None:
            check_decimal("exchange_rate", rate, RATE_MAX, DECIMAL_PLACES_MAX)
            if not rate or read_installation(tx).currency == "USD":
                raise BadInput("exchange_rate: must be above 0, and is for books not in USD")
        changes = {
            "catalogue_multiplier": str(plain(terms.multiplier)),
            "catalogue_exchange_rate": None if rate is None else str(plain(rate)),
        }
        if terms.providers is not UNSET:
            multipliers = _by_catalogue_id(tx, terms.providers)
            changes["provider_multipliers_json"] = msgspec.json.encode(multipliers).decode()
    with db.write() as tx:
        change_installation(tx, **changes)
        record_change(tx, scope, "", "price.terms", "", **changes)
    return catalogue_terms(db, scope)


def _by_catalogue_id(tx: Transaction, given: dict[str, ProviderTerms]) -> dict[str, Decimal]:
    from meterbook.books.prices.catalogue_store import catalogue_of
    from meterbook.core.prices.matching import find_provider

    providers, multipliers = catalogue_of(tx, read_installation(tx)).providers, {}
    for name, terms in given.items():
        if (provider := find_provider(providers, name)) is None:
            raise BadInput(f"providers: the catalogue has no provider {name[:64]!r}")
        field = f"providers.{provider.id}.multiplier"
        check_decimal(field, terms.multiplier, MULTIPLIER_MAX, DECIMAL_PLACES_MAX)
        multipliers[provider.id] = plain(terms.multiplier)
    return multipliers

"""Puts together the keys, blocking budgets and prices that a proxy needs."""

from collections.abc import Iterator

import msgspec
from sqlalchemy import func, select

from meterbook.books.admin.budgets import budgets_by_org
from meterbook.books.owners.ownership import ASSIGNED
from meterbook.books.prices.price_book import terms_of
from meterbook.core.budgets.keys import IssuedKey, KeyTerms
from meterbook.core.budgets.policy import OrgPolicy, People, Policy
from meterbook.core.digests import digest64
from meterbook.core.prices.finder import OwnPrice
from meterbook.core.scope import Scope
from meterbook.reports.budgets.spend import teams_for
from meterbook.storage.database import Database
from meterbook.storage.installation import read_installation
from meterbook.storage.schema import (
    catalogues,
    control_events,
    directory,
    installation,
    issued_keys,
    prices,
)
from meterbook.storage.transaction import Transaction

_decode_terms = msgspec.json.Decoder(KeyTerms).decode


def version_of(tx: Transaction, org_id: str | None) -> str:
    """It changes with anything that a policy holds."""
    last = (
        select(func.max(number)).scalar_subquery()
        for number in (prices.c.price_no, directory.c.change_no)
    )
    row = tx.row(select(*(column for column in installation.c if column.name != "probes"), *last))
    return f"{digest64((org_id, *row)) % 2**64:016x}"


def policy_for(db: Database, scope: Scope, unless_version: str | None) -> Policy | None:
    """None if it has not changed."""
    scope.require("proxy")
    org_id = scope.org_or_all(None)
    with db.read() as tx:
        if (version := version_of(tx, org_id)) == unless_version:
            return None
        books, orgs = read_installation(tx), blocking_policies(tx, org_id)
        own = (
            [OwnPrice(*row) for row in tx.rows(select(prices.c.price_no, prices.c.price_json))]
            if orgs
            else []
        )
        catalogue = ""
        if orgs and books.catalogue_sha256:
            catalogue = tx.value(
                select(catalogues.c.content).where(catalogues.c.sha256 == books.catalogue_sha256)
            )
        return Policy(
            version=version,
            keys=dict(_keys(tx, org_id)),
            people={org: People(_owners(tx, org)) for org in orgs},
            currency=books.currency,
            orgs=orgs,
            prices=own,
            terms=terms_of(books),
            catalogue=catalogue,
        )


def blocking_policies(tx: Transaction, org_id: str | None) -> dict[str, OrgPolicy]:
    found, zone = {}, read_installation(tx).calendar.name
    for org, budgets in budgets_by_org(tx, org_id).items():
        if blocking := {name: each for name, each in budgets.items() if each.action == "block"}:
            found[org] = OrgPolicy(blocking, zone, teams_for(tx, org, blocking))
    return found


def _keys(tx: Transaction, org_id: str | None) -> Iterator[tuple[str, IssuedKey]]:
    live = select(issued_keys).where(issued_keys.c.revoked_ms == 0)
    for row in tx.each(live.where(issued_keys.c.org_id == org_id) if org_id else live):
        terms = _decode_terms(row.terms_json) if row.terms_json else None
        yield (
            row.token_sha256,
            IssuedKey(row.key_id, row.org_id, row.account_id, row.expires_ms or None, terms),
        )


def _owners(tx: Transaction, org_id: str) -> dict[str, list[tuple[int, str]]]:
    stored, found = control_events.c, dict[str, list[tuple[int, str]]]()
    assigned = select(stored.virtual_key_id, stored.effective_from, stored.account_id)
    assigned = assigned.where(stored.org_id == org_id, stored.change_type == ASSIGNED)
    for key, from_ms, account_id in tx.each(
        assigned.order_by(stored.effective_from, stored.control_no)
    ):
        found.setdefault(key, []).append((from_ms, account_id))
    return found

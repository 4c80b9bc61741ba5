"""Puts together the keys, blocking budgets and prices that a proxy needs."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import msgspec
from sqlalchemy import func, select, union

from meterbook.books.admin.budgets import budgets_by_org
from meterbook.books.owners.directory import offboarded_in
from meterbook.books.owners.keys import owners_of
from meterbook.books.prices.markups import markups_of, teams_of_markups
from meterbook.books.prices.price_book import terms_of
from meterbook.core.budgets.keys import IssuedKey, KeyTerms
from meterbook.core.budgets.policy import Access, OrgMarkups, OrgPolicy, People, Policy
from meterbook.core.digests import digest64
from meterbook.core.errors import BadInput
from meterbook.core.ownership import ASSIGNED, Control
from meterbook.core.prices.finder import OwnPrice
from meterbook.core.prices.own_price import check_price
from meterbook.core.scope import Scope
from meterbook.core.times import now_ms
from meterbook.reports.budgets.spend import teams_for
from meterbook.storage.controls import load_controls
from meterbook.storage.database import Database
from meterbook.storage.erasures import erased_in
from meterbook.storage.installation import read_installation, terms_for_proxies
from meterbook.storage.issued_keys import limits_of
from meterbook.storage.schema import (
    catalogues,
    control_events,
    directory,
    issued_keys,
    prices,
)
from meterbook.storage.transaction import Transaction

_keys, _controls = issued_keys.c, control_events.c
_NO_TERMS = KeyTerms()


def version_of(tx: Transaction, org_id: str | None) -> str:
    """It changes with anything that a policy holds, also when only time has changed that."""
    return _version_at(tx, org_id, now_ms())


def _version_at(tx: Transaction, org_id: str | None, at_ms: int) -> str:
    numbers = (prices.c.price_no, directory.c.change_no, _controls.control_no)
    times = (_controls.effective_from, _controls.effective_to, _keys.old_token_ends_ms)
    last = (
        *(select(func.max(number)).scalar_subquery() for number in numbers),
        *(select(func.max(time)).where(time <= at_ms).scalar_subquery() for time in times),
    )
    row = (*terms_for_proxies(tx), *tx.row(select(*last)))
    return f"{digest64((org_id, *row)) % 2**64:016x}"


def policy_for(db: Database, scope: Scope, unless_version: str | None) -> Policy | None:
    """None if it has not changed."""
    scope.require("proxy")
    org_id = scope.org_or_all(None)
    at_ms = now_ms()
    with db.read() as tx:
        if (version := _version_at(tx, org_id, at_ms)) == unless_version:
            return None
        books, orgs = read_installation(tx), blocking_policies(tx, org_id)
        catalogue = ""
        if orgs and books.catalogue_sha256:
            catalogue = tx.value(
                select(catalogues.c.content).where(catalogues.c.sha256 == books.catalogue_sha256)
            )
        access = _access(tx, [org_id] if org_id else {*orgs, *_orgs_with_people(tx)}, at_ms)
        return Policy(
            version=version,
            keys=access.keys,
            revoked=access.revoked,
            people=access.people,
            currency=books.currency,
            orgs=orgs,
            prices=list(_readable_prices(tx)) if orgs else [],
            terms=terms_of(books),
            catalogue=catalogue,
            markups={
                org: OrgMarkups(stored, teams_of_markups(tx, org, stored))
                for org in orgs
                if (stored := markups_of(tx, org))
            },
        )


def blocking_policies(tx: Transaction, org_id: str | None) -> dict[str, OrgPolicy]:
    found, zone = {}, read_installation(tx).calendar.name
    for org, budgets in budgets_by_org(tx, org_id).items():
        if blocking := {name: each for name, each in budgets.items() if each.action == "block"}:
            teams = teams_for(tx, org, blocking)
            found[org] = OrgPolicy(blocking, zone, teams.latest, teams.earlier)
    return found


def _orgs_with_people(tx: Transaction) -> Sequence[str]:
    return tx.values(union(select(_controls.org_id), select(directory.c.org_id)))


def _access(tx: Transaction, org_ids: Collection[str], at_ms: int) -> Access:
    access = Access(version="", keys={})
    for org_id in sorted(org_ids):
        rows = tx.rows(select(issued_keys).where(_keys.org_id == org_id).order_by(_keys.key_id))
        keys = dict(_tokens(tx, org_id, [row for row in rows if not row.revoked_ms], at_ms))
        naming = {key.id for key in keys.values() if key.terms and key.terms.names_accounts}
        access.keys |= keys
        access.revoked += [row.key_id for row in rows if row.revoked_ms]
        access.people[org_id] = People(
            _assigned(tx, org_id, but=naming),
            offboarded_in(tx, org_id),
            erased_in(tx, org_id),
        )
    return access


def _tokens(
    tx: Transaction, org_id: str, rows: Sequence[Any], at_ms: int
) -> Iterator[tuple[str, IssuedKey]]:
    limits = limits_of(tx, rows)
    owners = owners_of(tx, org_id, limits.keys(), at_ms)
    for row in rows:
        terms, expires_ms = limits[row.key_id]
        owner = owners.get(row.key_id, row.account_id)
        key = IssuedKey(
            row.key_id, org_id, owner, expires_ms, None if terms == _NO_TERMS else terms
        )
        yield row.token_sha256, key
        if (ends_ms := row.old_token_ends_ms) > at_ms:
            old = msgspec.structs.replace(key, expires_ms=min(ends_ms, expires_ms or ends_ms))
            yield row.old_token_sha256, old


def _assigned(tx: Transaction, org_id: str, but: set[str]) -> dict[str, list[Control]]:
    assigned = select(_controls.virtual_key_id).distinct()
    assigned = assigned.where(_controls.org_id == org_id, _controls.change_type == ASSIGNED)
    keys = [(org_id, key) for key in tx.values(assigned) if key not in but]
    return {key: controls for (_, key), controls in load_controls(tx, keys).items()}


def _readable_prices(tx: Transaction) -> Iterator[OwnPrice]:
    """A proxy could not take a policy that held any other, and would keep its revoked keys."""
    for own in map(OwnPrice._make, tx.rows(select(prices.c.price_no, prices.c.price_json))):
        try:
            check_price("", own.price)
        except (msgspec.DecodeError, BadInput):
            continue
        if isinstance(own.price.effective_from, int):
            yield own

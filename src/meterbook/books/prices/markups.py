"""The table of markups."""

from collections.abc import Mapping

import msgspec
from sqlalchemy import delete, func, select

from meterbook.books.owners.teams import read_teams
from meterbook.core.dimensions import TEAM
from meterbook.core.prices.markups import Markup
from meterbook.core.teams import Teams
from meterbook.storage.schema import markups
from meterbook.storage.transaction import Transaction

_decode = msgspec.json.Decoder(Markup).decode


def markups_of(tx: Transaction, org_id: str) -> dict[str, Markup]:
    stored = select(markups.c.markup_id, markups.c.markup_json).where(markups.c.org_id == org_id)
    return {markup_id: _decode(as_json) for markup_id, as_json in tx.rows(stored)}


def teams_of_markups(tx: Transaction, org_id: str, stored: Mapping[str, Markup]) -> Teams:
    """They are read only if a markup names one."""
    is_named = any(TEAM in markup.where for markup in stored.values())
    return read_teams(tx, org_id) if is_named else Teams()


def count_markups(tx: Transaction, org_id: str) -> int:
    return int(tx.value(select(func.count()).where(markups.c.org_id == org_id)))


def store_markup(tx: Transaction, org_id: str, markup_id: str, markup: Markup) -> None:
    tx.replace(markups, [(org_id, markup_id, msgspec.json.encode(markup).decode())])


def delete_markup(tx: Transaction, org_id: str, markup_id: str) -> bool:
    own = (markups.c.org_id == org_id, markups.c.markup_id == markup_id)
    return tx.execute(delete(markups).where(*own)) > 0

"""Keeps, for all of an org's proxies, who made each object at a provider."""

from sqlalchemy import delete, false, select, true, update

from meterbook.core.budgets.policy import OBJECTS_MAX, ObjectNote, ObjectReport
from meterbook.core.scope import Scope
from meterbook.core.text import check_name, check_storable
from meterbook.storage.database import Database
from meterbook.storage.schema import provider_objects

_stored = provider_objects.c
_KEY = (_stored.org_id, _stored.name)


def exchange_objects(
    db: Database, scope: Scope, report: ObjectReport, now_ms: int
) -> list[ObjectNote]:
    """The first to be told as an object's owner stays so. Finished work stays finished."""
    scope.require("proxy")
    own_org = scope.org_or_all(None)
    for org_id, name in (*report.wanted, *((note.org_id, note.name) for note in report.told)):
        check_name("org_id", org_id)
        check_name("name", name)
    # A proxy's file may list keys of other orgs. Their objects are known to that proxy alone.
    if told := [note for note in report.told if own_org in (None, note.org_id)]:
        for note in told:
            check_storable("content", note.content)
        rows = [(n.org_id, n.name, n.content, n.is_unfinished, n.forget_ms) for n in told]
        finished = [(note.org_id, note.name) for note in told if not note.is_unfinished]
        is_unfinished = _stored.is_unfinished == true()
        with db.write() as tx:
            if tx.insert_new(provider_objects, rows) < len(rows) and finished:
                ending = update(provider_objects).where(tx.among(_KEY, finished), is_unfinished)
                tx.execute(ending.values(is_unfinished=False))
            is_old = (_stored.is_unfinished == false(), _stored.forget_ms.between(1, now_ms))
            tx.execute(delete(provider_objects).where(*is_old))
    listed = select(provider_objects).limit(OBJECTS_MAX)
    listed = listed.where(_stored.org_id == own_org) if own_org else listed
    with db.read() as tx:
        found = [*tx.rows(listed.where(tx.among(_KEY, report.wanted)))] if report.wanted else []
        if report.wants_unfinished:
            found += tx.rows(listed.where(_stored.is_unfinished == true()))
    return [ObjectNote(*row) for row in found]

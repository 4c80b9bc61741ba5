"""Whether the books are caught up, and what is outside their totals."""

from collections import Counter
from datetime import datetime

from msgspec import Struct
from sqlalchemy import ColumnElement, Table, func, select

from meterbook.access.scope import Scope
from meterbook.db.database import Database
from meterbook.db.schema import (
    NOTABLE,
    UNPROJECTED,
    checkpoints,
    conflicts,
    facts,
    ods,
    projector_tasks,
)
from meterbook.db.transaction import Transaction, unindexed
from meterbook.installation import read_installation
from meterbook.log.head import read_head
from meterbook.stats.query import AnswerMeta
from meterbook.times import to_datetime_or_none


class Checkpoint(Struct):
    name: str
    seq: int
    lag: int
    version: int
    rebuilding: bool
    last_success_at: datetime | None
    last_error_at: datetime | None
    last_error: str | None


class ProjectorState(Struct):
    last_scanned_at: datetime | None
    last_success_at: datetime | None
    last_error_at: datetime | None


class Diagnostics(Struct):
    head_seq: int
    pending_events: int
    retrying_events: int
    dead_letters: int
    conflicts: int
    held: int
    open_reviews: int
    dismissed: int
    non_generation: int
    canaries: int
    projector: ProjectorState
    checkpoints: list[Checkpoint]
    meta: AnswerMeta


def diagnostics(db: Database, scope: Scope, org_id: str | None) -> Diagnostics:
    scope.require("admin")
    org_id = scope.org_or_all(org_id)

    def of_org(table: Table) -> list[ColumnElement[bool]]:
        return [] if org_id is None else [table.c.org_id == org_id]

    with db.read() as tx:
        head_seq, installation = read_head(tx).event_seq, read_installation(tx)
        statuses = count_unprojected(tx, org_id)
        groups = (facts.c.exclusion, facts.c.review)
        notable = tx.rows(
            select(*groups, func.count()).where(NOTABLE, *of_org(facts)).group_by(*groups)
        )
        copies = tx.value(select(func.sum(conflicts.c.copies)).where(*of_org(conflicts)))
        task = tx.row(select(projector_tasks))
        states = read_checkpoints(tx, head_seq)
    excluded: Counter[str] = Counter()
    for exclusion, _, count in notable:
        excluded[exclusion] += count
    lag = max(checkpoint.lag for checkpoint in states)
    return Diagnostics(
        head_seq=head_seq,
        pending_events=statuses["pending"] + statuses["retry"],
        retrying_events=statuses["retry"],
        dead_letters=statuses["dead_letter"],
        conflicts=int(copies or 0),
        held=excluded["held"],
        open_reviews=sum(
            n for why, review, n in notable if review == "open" and why in ("", "held")
        ),
        dismissed=excluded["dismissed"],
        non_generation=excluded["non_generation"],
        canaries=excluded["canary"],
        projector=ProjectorState(
            *map(
                to_datetime_or_none,
                (task.last_scanned_at, task.last_success_at, task.last_error_at),
            )
        ),
        checkpoints=states,
        meta=AnswerMeta(head_seq, lag, installation.calendar.name, installation.currency),
    )


def count_unprojected(tx: Transaction, org_id: str | None = None) -> Counter[str]:
    counted = select(ods.c.dwd_status, func.count()).where(UNPROJECTED)
    if org_id is not None:
        counted = counted.where(unindexed(ods.c.org_id) == org_id)
    return Counter(dict(map(tuple, tx.rows(counted.group_by(ods.c.dwd_status)))))


def read_checkpoints(tx: Transaction, head_seq: int) -> list[Checkpoint]:
    return [
        Checkpoint(
            name=row.name,
            seq=row.seq,
            lag=head_seq - row.seq,
            version=row.version,
            rebuilding=False,
            last_success_at=to_datetime_or_none(row.last_success_ms),
            last_error_at=to_datetime_or_none(row.last_error_ms),
            last_error=row.last_error,
        )
        for row in tx.rows(select(checkpoints).order_by(checkpoints.c.name))
    ]

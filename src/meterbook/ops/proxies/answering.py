"""Answers a proxy's report with its budgets' spend, and with its share of what is left."""

import msgspec
from msgspec.structs import replace
from sqlalchemy import select

from meterbook.core.budgets.policy import Grant, OrgReport, OrgSpend, Report
from meterbook.core.budgets.sharing import Stake, divide, heard, present
from meterbook.core.calendar import calendar_for
from meterbook.core.errors import BadInput
from meterbook.core.scope import Scope
from meterbook.core.text import check_name
from meterbook.core.times import DAY_MS, SECOND_MS
from meterbook.ingest.collector.senders import SenderId, Senders
from meterbook.ops.proxies.policy import blocking_policies, version_of
from meterbook.reports.budgets.spend import OrgBudgets, position_of
from meterbook.storage.database import Database
from meterbook.storage.event_queue import oldest_pending
from meterbook.storage.proxy_streams import projected_through
from meterbook.storage.schema import proxy_holdings
from meterbook.storage.transaction import Transaction

_HEARTBEAT_MS = 2 * SECOND_MS
_decode = msgspec.json.Decoder(Stake).decode
_stored = proxy_holdings.c

# By a policy's version, its budgets made ready. A node keeps a few.
Prepared = dict[str, dict[str, OrgBudgets]]


def answer_report(
    db: Database, scope: Scope, report: Report, prepared: Prepared, now_ms: int
) -> dict[str, OrgSpend] | None:
    """None if the proxy must first fetch a newer policy."""
    scope.require("proxy")
    check_name("proxy_id", report.proxy_id)
    for org_id, of_org in report.orgs.items():
        scope.org(org_id)
        for stream in of_org.streams:
            check_name("streams", stream)
    if report.is_leaving:
        with db.write_alone() as tx:
            tx.delete(proxy_holdings, [(org_id, report.proxy_id) for org_id in report.orgs])
        return {}
    with db.read() as tx:
        if (budgets := _budgets_of(tx, scope, report.version, prepared)) is None:
            return None
        if report.orgs.keys() - budgets.keys():
            raise BadInput("orgs: one of them has no blocking budget")
        answers = {
            org_id: _spend(tx, budgets[org_id], own, report.now_ms)
            for org_id, own in report.orgs.items()
        }
        stakes = {org_id: _stakes(tx, org_id) for org_id in report.orgs}
    for org_id, answer in answers.items():
        answer.grant = _grant(db, org_id, report, answer, stakes[org_id], now_ms)
    return answers


def _budgets_of(
    tx: Transaction, scope: Scope, version: str, prepared: Prepared
) -> dict[str, OrgBudgets] | None:
    if version != version_of(tx, org_id := scope.org_or_all(None)):
        return None
    if (found := prepared.get(version)) is None:
        policies = blocking_policies(tx, org_id).items()
        found = {
            org: OrgBudgets(org, p.budgets, p.all_teams, calendar_for(p.timezone))
            for org, p in policies
        }
        if len(prepared) > 64 or org_id is None:
            prepared.clear()
        prepared[version] = found
    return found


def _spend(tx: Transaction, budgets: OrgBudgets, report: OrgReport, now_ms: int) -> OrgSpend:
    position, since = position_of(tx), report.since
    # Books that were restored from a backup can be behind what the proxy has seen.
    if (
        since is not None
        and since.event_seq <= position.event_seq
        and since.entry_no <= position.entry_no
    ):
        spend, is_whole = budgets.since(tx, since), False
    else:
        # The next period too, since another proxy's clock may have reached it.
        spend, is_whole = budgets.whole(tx, [now_ms, now_ms + DAY_MS]), True
    marks = projected_through(tx, budgets.org_id, report.streams)
    if oldest_pending(tx) is None:
        # Duplicates and dead letters are never projected. With nothing waiting, all is accounted
        # for.
        senders = Senders(tx, report.streams)
        marks = {
            each: max(marks.get(each, 0), senders[SenderId(each, budgets.org_id)].max_seen)
            for each in report.streams
        }
    held = budgets.held(tx, now_ms).micros
    return OrgSpend(position, is_whole, spend.micros, held, marks, Grant(0))


def _grant(
    db: Database,
    org_id: str,
    report: Report,
    answer: OrgSpend,
    seen: dict[str, Stake],
    now_ms: int,
) -> Grant:
    """`seen` is from the snapshot of the answer's figures."""

    def divided(stakes: dict[str, Stake]) -> tuple[dict[str, Stake], Grant]:
        own = heard(stakes.get(report.proxy_id), now_ms)
        others = present(
            own, {name: each for name, each in stakes.items() if name != report.proxy_id}
        )
        figures = answer if stakes == seen and not answer.is_whole else None
        own, grant = divide(report.proxy_id, own, others, report.orgs[org_id], figures)
        return others | {report.proxy_id: own}, grant

    after, grant = divided(seen)
    before = seen.get(report.proxy_id)
    is_recent = before is not None and 0 <= now_ms - before.seen_ms < _HEARTBEAT_MS
    if (
        before
        and is_recent
        and after | {report.proxy_id: replace(after[report.proxy_id], seen_ms=before.seen_ms)}
        == seen
    ):
        return grant
    with db.write_alone() as tx:
        after, grant = divided(stakes := _stakes(tx, org_id))
        tx.delete(proxy_holdings, [(org_id, name) for name in stakes.keys() - after.keys()])
        tx.replace(
            proxy_holdings,
            [(org_id, report.proxy_id, msgspec.json.encode(after[report.proxy_id]).decode())],
        )
    return grant


def _stakes(tx: Transaction, org_id: str) -> dict[str, Stake]:
    rows = tx.rows(select(_stored.proxy_id, _stored.holding_json).where(_stored.org_id == org_id))
    return {name: _decode(as_json) for name, as_json in rows}

"""Executions whose owner is in doubt, and an admin's decisions on them."""

from copy import copy
from datetime import datetime
from typing import Literal

import msgspec
from msgspec import Struct

from meterbook.books.admin.entries import Reason
from meterbook.books.ledger.booking import book_changes
from meterbook.books.owners.controls import load_controls
from meterbook.books.projector.decide import billed_account, exclusion_of
from meterbook.core.dimensions import ORG_ACCOUNT
from meterbook.core.errors import BadInput, Conflict
from meterbook.core.execution import Execution
from meterbook.core.ownership import Claim, Control, judge
from meterbook.core.paging import PAGE_SIZE_MAX, Page, Paging
from meterbook.core.scope import Scope
from meterbook.core.text import Id, Name, check_name, check_storable
from meterbook.core.times import Clock, to_datetime
from meterbook.storage import lookup
from meterbook.storage.audit import record_change
from meterbook.storage.database import Database
from meterbook.storage.installation import read_installation
from meterbook.storage.log.head import begin_booking
from meterbook.storage.searching import open_reviews


class ReviewItem(Struct):
    org_id: str
    event_id: str
    event_time: datetime
    state: Literal["open", "resolved", "dismissed"]
    key: str
    reported_account_id: str
    billed_account_id: str
    billing_scope: str
    reason: str
    completion_source: str
    model: str
    settled_micros: int
    amount_micros: int
    cost_micros: int


class Resolution(Struct, forbid_unknown_fields=True):
    event_id: Id
    to: Literal["account", "org", "dismissed"]
    org_id: Name | None = None
    account_id: Id | None = None
    reason: Reason | None = None
    # If someone has decided it otherwise meanwhile, the answer is 409.
    only_if_open: bool = False


class RejudgeRequest(Struct, forbid_unknown_fields=True):
    key: Name
    org_id: Name | None = None


class Rejudged(Struct):
    closed: int = 0
    still_open: int = 0


def list_reviews(
    db: Database, scope: Scope, org_id: str | None, paging: Paging
) -> Page[ReviewItem]:
    (after,) = paging.after(tuple[int]) or (0,)
    org_id = scope.viewed(org_id)
    with db.read() as tx:
        found = open_reviews(tx, org_id, {}, after, paging.limit + 1)
    executions, cursor = paging.take(found, lambda e: (e.fact_id,))
    return Page([_item(execution) for execution in executions], cursor)


def resolve_review(db: Database, scope: Scope, decision: Resolution, clock: Clock) -> ReviewItem:
    """Decide who pays.

    This also works on an abnormal charge, and on a review that was resolved before, so that a
    mistake can be mended.
    """
    org_id = scope.administered(decision.org_id)
    if (decision.to == "account") != (decision.account_id is not None):
        raise BadInput("account_id: is needed to resolve to an account, and only then")
    check_storable("account_id", decision.account_id)
    check_storable("reason", decision.reason)
    with db.write() as tx:
        head = begin_booking(tx, clock)
        old = lookup.one_by_event(tx, org_id, decision.event_id)
        if old.verdict.anomaly_type == "valid":
            raise Conflict("event_id: the execution's owner was never in doubt")
        new = _resolved(old, decision)
        if decision.only_if_open and old.review != "open" and new != old:
            raise Conflict("event_id: the review has already been decided")
        book_changes(tx, head, [(old, new)], "review", decision.reason)
        record_change(
            tx,
            scope,
            org_id,
            "ledger.resolve",
            decision.event_id,
            to=decision.to,
            account_id=decision.account_id,
        )
    return _item(new)


def rejudge_key(db: Database, scope: Scope, request: RejudgeRequest, clock: Clock) -> Rejudged:
    """Judge a key's open reviews again, by the control events that are stored now."""
    org_id, key = scope.administered(request.org_id), check_name("key", request.key)
    result, after = Rejudged(), 0
    while True:
        with db.write(background=True) as tx:
            head = begin_booking(tx, clock)
            page = open_reviews(tx, org_id, {"key": [key]}, after, PAGE_SIZE_MAX)
            if not page:
                return result
            controls = load_controls(tx, [(org_id, key)]).get((org_id, key), [])
            trust_unknown = read_installation(tx).trusts_unknown_keys
            changes = [(old, _judged_again(old, controls, trust_unknown)) for old in page]
            book_changes(tx, head, changes, "review")
            record_change(tx, scope, org_id, "ledger.rejudge", key, executions=len(changes))
        for _, new in changes:
            result.still_open += new.review == "open"
            result.closed += new.review != "open"
        after = page[-1].fact_id


def _resolved(old: Execution, decision: Resolution) -> Execution:
    new = copy(old)
    new.review, new.claim_json = "dismissed", ""
    if decision.to != "dismissed":
        new.review = "resolved"
        scopes = ("org_and_user", "normal") if decision.account_id else ("org_only", "excluded")
        new.verdict = old.verdict._replace(billing_scope=scopes[0], user_usage_scope=scopes[1])
        new.dimensions = old.dimensions._replace(account=decision.account_id or ORG_ACCOUNT)
    new.exclusion = exclusion_of(new, old.exclusion == "non_generation")
    return new


def _judged_again(old: Execution, controls: list[Control], trust_unknown: bool) -> Execution:
    claim = msgspec.json.decode(old.claim_json, type=Claim)
    owner, verdict = judge(old.dimensions.key, claim, old.event_time, controls, trust_unknown)
    new = copy(old)
    new.verdict = verdict
    new.dimensions = old.dimensions._replace(
        account=billed_account(owner, verdict), seat=owner.seat_id, upstream=owner.credential_id
    )
    if verdict.anomaly_type != "pending_review":
        new.review, new.claim_json = "", ""
    new.exclusion = exclusion_of(new, is_free_call=False)
    return new


def _item(execution: Execution) -> ReviewItem:
    return ReviewItem(
        org_id=execution.org_id,
        event_id=execution.event_id,
        event_time=to_datetime(execution.event_time),
        state=execution.review or "resolved",
        key=execution.dimensions.key,
        reported_account_id=execution.reported_account,
        billed_account_id=execution.dimensions.account,
        billing_scope=execution.verdict.billing_scope,
        reason=execution.verdict.anomaly_reason,
        completion_source=execution.verdict.completion_source,
        model=execution.dimensions.model,
        settled_micros=execution.settled_micros,
        amount_micros=execution.net_micros,
        cost_micros=execution.cost_micros,
    )

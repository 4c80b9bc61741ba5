"""Executions whose owner is in doubt, and an admin's decisions on them."""

from copy import copy
from datetime import datetime
from functools import partial
from typing import Literal

import msgspec
from msgspec import Struct

from meterbook.books.admin.entries import Reason
from meterbook.books.projector.calls import whole_calls
from meterbook.books.projector.context import load_for
from meterbook.books.projector.decide import billed_account, exclusion_of, take_decision
from meterbook.core.dimensions import ORG_ACCOUNT
from meterbook.core.errors import BadInput, Conflict
from meterbook.core.execution import Execution, Review
from meterbook.core.ownership import Claim, Control, judge
from meterbook.core.paging import PAGE_SIZE_MAX, Page, Paging
from meterbook.core.scope import Scope
from meterbook.core.text import Id, Name, check_name, check_storable
from meterbook.core.times import Clock, to_datetime
from meterbook.storage import lookup
from meterbook.storage.audit import record_change
from meterbook.storage.controls import load_controls
from meterbook.storage.database import Database
from meterbook.storage.erasures import refuse_erased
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
    """Decide who pays for the call, whichever of its witnesses counts.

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
        refuse_erased(tx, org_id, [decision.account_id or ""])
        old = lookup.one_by_event(tx, org_id, decision.event_id)
        (call,) = whole_calls(tx, [old])
        if all(e.verdict.anomaly_type == "valid" and not e.review for e in call):
            raise Conflict("event_id: the execution's owner was never in doubt")
        if decision.only_if_open and old.review != "open" and _resolved(decision, old):
            raise Conflict("event_id: the review has already been decided")
        loaded = load_for(tx, head, [], call)
        loaded.change_each(call, partial(_resolved, decision), "review", decision.reason)
        loaded.calls.store(tx)
        record_change(
            tx,
            scope,
            org_id,
            "ledger.resolve",
            decision.event_id,
            to=decision.to,
            account_id=decision.account_id,
        )
    return _item(loaded.calls.latest(old.fact_id))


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
            loaded = load_for(tx, head, [], page)
            loaded.change_each(page, partial(_judged_again, controls, trust_unknown), "review")
            loaded.calls.store(tx)
            record_change(tx, scope, org_id, "ledger.rejudge", key, executions=len(page))
        for new in (loaded.calls.latest(old.fact_id) for old in page):
            result.still_open += new.review == "open"
            result.closed += new.review != "open"
        after = page[-1].fact_id


def _resolved(decision: Resolution, old: Execution) -> Execution | None:
    review: Review = "dismissed" if decision.to == "dismissed" else "resolved"
    take_decision(new := copy(old), review, decision.account_id or ORG_ACCOUNT)
    return None if new == old else new


def _judged_again(controls: list[Control], trust_unknown: bool, old: Execution) -> Execution | None:
    if old.review != "open":
        return None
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

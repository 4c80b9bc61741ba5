"""What an event makes of an execution: its owner and its usage. Pure."""

from collections.abc import Mapping, Sequence
from copy import copy
from operator import attrgetter

import msgspec
from msgspec import Struct, structs

from meterbook.books.prices.price_book import PriceBook
from meterbook.books.projector.amounts import settle, take_context
from meterbook.core.dimensions import CANARY, ORG_ACCOUNT, Dimensions, dimensions_of
from meterbook.core.events.event import UsageEvent, times_of
from meterbook.core.events.outcome import error_class_of, outcome_of
from meterbook.core.events.usage import Usage, usage_of
from meterbook.core.execution import Exclusion, Execution, Review, Verdict
from meterbook.core.ownership import Claim, Control, in_force, judge
from meterbook.core.tags import as_text
from meterbook.protocols.address import is_free_path

# A rejected call never reached an upstream, so it is known to have used nothing.
_NOTHING_USED = Usage(0, 0, 0, 0, 0, 0, 0, "measured")


# Nothing else in an event bears on its labels or its owner, apart from its time.
_OF_ONE_CALL = """event_id request_id revision event_time occurred_at ttft_ms latency_ms error_code
    error_message total_tokens input_tokens output_tokens reasoning_tokens cached_input_tokens
    cache_read_input_tokens cache_creation_input_tokens cache_creation_1h_input_tokens
    web_search_requests billable_amount content_hash source_seq quota_headers units price_context
    unknown_usage_fields is_superseded request_count is_sum prompt_tokens_each response_id
    session_id tags hold_micros import_id charged_micros"""
_shared_fields = attrgetter(
    *(n for n in UsageEvent.__struct_fields__ if n not in _OF_ONE_CALL.split())
)


class Labelled(Struct, eq=False, gc=False):
    """Events that are alike share one, so it is compared by identity."""

    dimensions: Dimensions
    claim: Claim
    verdict: Verdict


class Labeller:
    """Decides the owner and the dimensions once for all the events of a page that are alike."""

    def __init__(
        self, controls: Mapping[tuple[str, str], Sequence[Control]], trust_unknown: bool
    ) -> None:
        self.controls, self._trust_unknown = controls, trust_unknown
        self._decided: dict[object, Labelled] = {}

    def label(self, event: UsageEvent, event_ms: int) -> Labelled:
        key = event.virtual_key_id or ""
        controls = self.controls.get((event.org_id, key), ())
        kind = _shared_fields(event)
        if controls:
            kind = kind, in_force(controls, event.binding_id or "", event_ms)
        if (decided := self._decided.get(kind)) is None:
            claim = _claim_of(event)
            owner, verdict = judge(key, claim, event_ms, controls, self._trust_unknown)
            dimensions = dimensions_of(
                event,
                account=billed_account(owner, verdict),
                seat=owner.seat_id,
                upstream=owner.credential_id,
                outcome=outcome_of(event),
            )
            decided = self._decided[kind] = Labelled(dimensions, claim, verdict)
        return decided


def first_projection(
    fact_id: int, event: UsageEvent, labeller: Labeller, prices: PriceBook
) -> Execution:
    (event_ms, occurred_ms), usage = times_of(event), usage_of(event)
    dimensions, claim, verdict = structs.astuple(labeller.label(event, event_ms))
    execution = Execution(
        dimensions=dimensions,
        usage=usage,
        verdict=verdict,
        fact_id=fact_id,
        org_id=event.org_id,
        event_id=event.event_id,
        request_id=event.request_id or "",
        reported_account=claim.account_id,
        event_time=event_ms,
        occurred_ms=occurred_ms,
        generate=event.generate is not False,
        session=event.session_id or "",
        tags=as_text(event.tags) if event.tags else "",
        import_id=event.import_id or "",
    )
    if verdict.anomaly_type == "pending_review":
        execution.review, execution.claim_json = "open", msgspec.json.encode(claim).decode()
    _take_report(execution, event, usage, prices)
    return execution


def revised(old: Execution, event: UsageEvent, prices: PriceBook) -> Execution:
    """A higher revision replaces status, usage, reported amount and timings, and little else."""
    new, usage = copy(old), usage_of(event)
    new.dimensions = old.dimensions._replace(outcome=outcome_of(event))
    if not old.had_usage and usage.quality != "unmeasured":
        model, tier = event.model or "", event.service_tier or ""
        if not model:
            model, tier = old.dimensions.model, tier or old.dimensions.tier
        new.dimensions = new.dimensions._replace(model=model, tier=tier)
    _take_report(new, event, usage, prices)
    return new


def take_decision(execution: Execution, review: Review, account_id: str) -> None:
    """An admin has dismissed it, or resolved it to an account, which may be the org's own."""
    e = execution
    e.review, e.claim_json = review, ""
    if review == "resolved":
        scopes = ("org_and_user", "normal") if account_id else ("org_only", "excluded")
        e.verdict = e.verdict._replace(billing_scope=scopes[0], user_usage_scope=scopes[1])
        e.dimensions = e.dimensions._replace(account=account_id)
    e.exclusion = exclusion_of(e, e.exclusion == "non_generation")


def billed_account(owner: Claim, verdict: Verdict) -> str:
    return owner.account_id if verdict.billing_scope == "org_and_user" else ORG_ACCOUNT


def exclusion_of(execution: Execution, is_free_call: bool) -> Exclusion:
    if CANARY in (execution.org_id, execution.dimensions.key):
        return "canary"
    if is_free_call:
        return "non_generation"
    if execution.set_aside:
        return execution.set_aside
    if execution.review == "dismissed":
        return "dismissed"
    return "held" if execution.verdict.billing_scope == "hold_for_review" else ""


def _claim_of(event: UsageEvent) -> Claim:
    key_revision = event.virtual_key_revision
    return Claim(
        event.account_id or "",
        event.seat_id or "",
        event.binding_id or "",
        event.credential_id or "",
        event.provider_id or "",
        "" if key_revision is None else str(key_revision),
    )


def _take_report(execution: Execution, event: UsageEvent, usage: Usage, prices: PriceBook) -> None:
    """Set the fields that every revision replaces."""
    outcome, measured = execution.dimensions.outcome, usage.quality != "unmeasured"
    execution.revision = event.revision or 0
    # With no source, nothing would tell its other passes from other witnesses.
    if execution.dimensions.source and not execution.response_id:
        execution.response_id = event.response_id or ""
    execution.http_status = str(event.http_status_code or "")
    execution.error_class = error_class_of(event, outcome)
    execution.error_code = str(event.error_code or "")
    execution.ttft_ms = whole_ms(event.ttft_ms)
    execution.latency_ms = whole_ms(event.latency_ms)
    if outcome == "rejected":
        usage = _NOTHING_USED._replace(summed_calls=usage.summed_calls)
    execution.usage = usage
    execution.had_usage = execution.had_usage or measured
    is_free_call = not measured and (
        event.is_superseded is True or is_free_path(execution.dimensions.endpoint)
    )
    execution.exclusion = exclusion_of(execution, is_free_call)

    take_context(execution, event)
    if outcome == "rejected" or not measured:
        execution.priced_by, execution.settled_micros, execution.doubt = "", 0, ""
        execution.markup, execution.markup_micros = "", 0
    else:
        settle(execution, event, prices)


def whole_ms(duration_ms: float | None) -> int:
    """0 means unknown, so a real duration is never rounded down to it."""
    return (round(duration_ms) or 1) if duration_ms and duration_ms > 0 else 0

"""What an event makes of an execution: its owner, its usage and its amount. Pure."""

from collections.abc import Sequence
from copy import copy

import msgspec

from meterbook.books.owners.ownership import Claim, Control, judge
from meterbook.books.prices.price_book import PriceBook
from meterbook.core.dimensions import CANARY, ORG_ACCOUNT, dimensions_of
from meterbook.core.events.event import UsageEvent, times_of
from meterbook.core.events.outcome import error_class_of, outcome_of
from meterbook.core.events.usage import Usage, usage_of
from meterbook.core.execution import Exclusion, Execution, Verdict
from meterbook.core.money import AMOUNT_MICROS_MAX, to_micros
from meterbook.core.rates import amount_micros
from meterbook.protocols.registry import is_free_path

# A rejected call never reached an upstream, so it is known to have used nothing.
_NOTHING_USED = Usage(0, 0, 0, 0, 0, 0, 0, "measured")


def first_projection(
    fact_id: int,
    event: UsageEvent,
    controls: Sequence[Control],
    trust_unknown: bool,
    prices: PriceBook,
) -> Execution:
    event_ms, occurred_ms = times_of(event)
    key, claim, usage = event.virtual_key_id or "", _claim_of(event), usage_of(event)
    owner, verdict = judge(key, claim, event_ms, controls, trust_unknown)
    execution = Execution(
        dimensions=dimensions_of(
            event,
            account=billed_account(owner, verdict),
            seat=owner.seat_id,
            upstream=owner.credential_id,
            outcome=outcome_of(event),
        ),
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


def repriced(old: Execution, prices: PriceBook) -> Execution | None:
    """The execution at the rates now known for its time; None if they are the same or missing."""
    found = prices.find(old.dimensions, old.event_time)
    if found is None or found.card_id == old.card_id:
        return None
    new = copy(old)
    new.card_id = found.card_id
    _settle_by_rates(new, prices)
    return new


def billed_account(owner: Claim, verdict: Verdict) -> str:
    return owner.account_id if verdict.billing_scope == "org_and_user" else ORG_ACCOUNT


def exclusion_of(execution: Execution, is_free_call: bool) -> Exclusion:
    if CANARY in (execution.org_id, execution.dimensions.key):
        return "canary"
    if is_free_call:
        return "non_generation"
    if execution.review == "dismissed":
        return "dismissed"
    return "held" if execution.verdict.billing_scope == "hold_for_review" else ""


def _claim_of(event: UsageEvent) -> Claim:
    key_revision = event.virtual_key_revision
    return Claim(
        account_id=event.account_id or "",
        seat_id=event.seat_id or "",
        binding_id=event.binding_id or "",
        credential_id=event.credential_id or "",
        provider_id=event.provider_id or "",
        virtual_key_revision="" if key_revision is None else str(key_revision),
    )


def _take_report(execution: Execution, event: UsageEvent, usage: Usage, prices: PriceBook) -> None:
    """Set all that each revision says anew."""
    outcome, measured = execution.dimensions.outcome, usage.quality != "unmeasured"
    execution.revision = event.revision or 0
    execution.http_status = str(event.http_status_code or "")
    execution.error_class = error_class_of(event, outcome)
    execution.error_code = str(event.error_code or "")
    execution.ttft_ms = _whole_ms(event.ttft_ms)
    execution.latency_ms = _whole_ms(event.latency_ms)
    execution.usage = _NOTHING_USED if outcome == "rejected" else usage
    execution.had_usage = execution.had_usage or measured
    is_free_call = not measured and is_free_path(execution.dimensions.endpoint)
    execution.exclusion = exclusion_of(execution, is_free_call)

    reported = event.billable_amount
    if outcome == "rejected" or not measured:
        execution.priced_by, execution.settled_micros = "", 0
    elif reported is not None and (event.currency or prices.currency).upper() == prices.currency:
        execution.priced_by, execution.settled_micros = "reported", to_micros(reported)
    else:
        if not execution.card_id:
            found = prices.find(execution.dimensions, execution.event_time)
            execution.card_id = found.card_id if found else 0
        _settle_by_rates(execution, prices)


def _settle_by_rates(execution: Execution, prices: PriceBook) -> None:
    if not execution.card_id:
        execution.priced_by, execution.settled_micros = "unpriced", 0
        return
    micros = amount_micros(prices.card(execution.card_id), execution.usage)
    if micros > AMOUNT_MICROS_MAX:
        raise OverflowError(f"event {execution.event_id!r} would cost more than 10^15 micros")
    execution.priced_by, execution.settled_micros = "rates", micros


def _whole_ms(duration_ms: float | None) -> int:
    """0 means unknown, so a real duration is never rounded down to it."""
    return max(1, round(duration_ms)) if duration_ms and duration_ms > 0 else 0

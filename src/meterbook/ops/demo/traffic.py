"""The company's calls. An hour's calls depend only on the hour, so to send one again adds none."""

from collections.abc import Iterator
from random import Random

from msgspec.structs import replace

from meterbook.core.calendar import Calendar
from meterbook.core.dimensions import DEFAULT_ORG
from meterbook.core.events.event import UsageEvent
from meterbook.core.tags import AGENT_TAG
from meterbook.core.times import DAY_MS, HOUR_MS, SECOND_MS
from meterbook.ops.demo import company
from meterbook.ops.demo.company import Model, Workload

TRICKLE_MS = 4 * SECOND_MS

_BY_HOUR = (
    *(0.08, 0.05, 0.04, 0.04, 0.05, 0.1, 0.2, 0.45, 0.9, 1.5, 1.9, 1.8),
    *(1.1, 1.4, 1.9, 2.0, 1.8, 1.3, 0.8, 0.5, 0.45, 0.4, 0.25, 0.15),
)
_RUN_MS = 4 * HOUR_MS
_FAILURES = (
    (429, "rate_limit_error"),
    (429, "rate_limit_error"),
    (500, "api_error"),
    (504, "timeout"),
)
_NO_COUNTS = dict.fromkeys(
    ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
)


def calls_in_hour(calendar: Calendar, hour_ms: int, began_ms: int) -> Iterator[UsageEvent]:
    """`began_ms` is when the demo was first run: the story is told backwards from then."""
    rng, local = Random(hour_ms), calendar.local(hour_ms)
    days_ago = (began_ms - hour_ms) / DAY_MS
    mood = Random(local.toordinal()).uniform(0.8, 1.2) * (1.15 - 0.007 * max(0, days_ago))
    rhythm = _BY_HOUR[local.hour] * (0.2 if local.weekday() >= 5 else 1)
    is_incident = local.date() == calendar.local(_weekday_before(calendar, began_ms)).date() and (
        10 <= local.hour < 16
    )
    if 9 <= local.hour < 17 and days_ago < 20:
        yield _voice_call(Random(hour_ms + 1), hour_ms)
    for work in (*company.WORKLOADS, *[company.OWN_MODEL_TRIAL] * (days_ago < 12)):
        expected = work.calls_an_hour * mood * (rhythm if work.keeps_office_hours else 1)
        for _ in range(int(expected * rng.uniform(0.6, 1.4) + rng.random())):
            yield from _request(rng, work, hour_ms + rng.randrange(HOUR_MS), is_incident)


def _voice_call(rng: Random, hour_ms: int) -> UsageEvent:
    """Audio has rates of its own. A code container has none, so such a call is approximate."""
    call = _success(
        rng, company.VOICE, company.VOICE.models[0], hour_ms + rng.randrange(HOUR_MS), 1
    )
    call.units = {
        "input_audio_tokens": (call.input_tokens or 0) // 2,
        "output_audio_tokens": (call.output_tokens or 0) // 2,
    }
    if rng.random() < 0.03:
        call.units["code_executions"] = 1
    return call


def trickle(start_ms: int, end_ms: int) -> Iterator[UsageEvent]:
    """A small call every few seconds, so that there is always something to watch."""
    for slot in range(start_ms // TRICKLE_MS, end_ms // TRICKLE_MS):
        rng = Random(-slot)
        if rng.random() < 0.7:
            yield from _request(rng, company.HELP_DESK, slot * TRICKLE_MS, False)


def _weekday_before(calendar: Calendar, began_ms: int) -> int:
    days = (began_ms - ago * DAY_MS for ago in (4, 5, 6))
    return next(day_ms for day_ms in days if calendar.local(day_ms).weekday() < 5)


def _request(rng: Random, work: Workload, at_ms: int, is_incident: bool) -> Iterator[UsageEvent]:
    model = rng.choice(work.models)
    is_troubled = is_incident and model.provider == "anthropic"
    call = _success(rng, work, model, at_ms, 4 if is_troubled else 1)
    unanswered = replace(call, ttft_ms=None, reasoning_tokens=None, **_NO_COUNTS)
    chance = rng.random()
    if chance < (0.7 if is_troubled else 0.025):
        status, code = (529, "overloaded_error") if is_troubled else rng.choice(_FAILURES)
        failed = replace(
            unanswered, request_status="error", http_status_code=status, error_code=code
        )
        yield replace(failed, event_id=f"{call.request_id}-0", event_time=at_ms, latency_ms=240)
        spare = company.PROVIDERS[model.provider].upstreams[1]
        has_failed_too = rng.random() < (0.45 if is_troubled else 0.15)
        yield replace(failed if has_failed_too else call, credential_id=spare)
    elif chance > 0.985:
        yield replace(unanswered, request_status="canceled")
        if rng.random() < 0.7:
            yield replace(call, request_status="canceled", revision=1)
    else:
        yield call


def _success(rng: Random, work: Workload, model: Model, at_ms: int, slowness: int) -> UsageEvent:
    account, provider = rng.choice(work.accounts), company.PROVIDERS[model.provider]
    prompt = min(190_000, round(work.prompt_tokens * rng.lognormvariate(0, 0.45)))
    output = 1 + round(work.output_tokens * rng.lognormvariate(0, 0.7))
    read, tags = round(prompt * work.cached_share * rng.uniform(0.93, 1.03)), {}
    if work.project == "coding-agent":  # its context grows through a run, and is sometimes lost
        prompt = 30_000 + 150_000 * (at_ms % _RUN_MS) // _RUN_MS
        read = 0 if at_ms % 17 == 0 else round(prompt * work.cached_share)
        if at_ms % 5 == 0:
            prompt, read, tags = prompt // 3, read // 3, {AGENT_TAG: "sample-explorer"}
    elif work.project == company.HELP_DESK.project:
        tags = {"customer": Random(at_ms).choice(company.CUSTOMERS)}
    write = (prompt - read) * 3 // 4 if model.provider == "anthropic" and work.cached_share else 0
    ttft_ms = round(model.ttft_ms * slowness * rng.lognormvariate(0, 0.35))
    pace = model.tokens_a_second * rng.uniform(0.8, 1.2)
    latency_ms = ttft_ms + round(output * SECOND_MS / pace)
    is_on_plan = account == company.ON_SUBSCRIPTION and model.provider == "anthropic"
    request_id = f"sample-{rng.getrandbits(48):012x}"
    return UsageEvent(
        event_id=f"{request_id}-1",
        request_id=request_id,
        org_id=DEFAULT_ORG,
        event_time=at_ms + 300,
        occurred_at=at_ms,
        request_status="success",
        http_status_code=200,
        account_id=account,
        virtual_key_id=f"key-{account}",
        credential_id="claude-plan" if is_on_plan else provider.upstreams[0],
        subscription=is_on_plan or None,
        provider_code=model.provider,
        protocol_type=provider.protocol,
        request_path=provider.endpoint,
        model=model.name,
        requested_model=model.name,
        project=work.project,
        source="proxy",
        client=company.client_of(work, model),
        session_id=_session_of(work, account, at_ms),
        tags=tags or None,
        input_includes_cache=False,
        input_tokens=prompt - read - write,
        cache_read_input_tokens=read,
        cache_creation_input_tokens=write,
        output_tokens=output,
        reasoning_tokens=output // 2 if model.provider == "openai" else None,
        ttft_ms=ttft_ms,
        latency_ms=latency_ms,
    )


def _session_of(work: Workload, account: str, at_ms: int) -> str | None:
    """A developer begins a new run every four hours."""
    if work.project != "coding-agent":
        return None
    return f"run-{Random(f'{account} {at_ms // _RUN_MS}').getrandbits(32):08x}"

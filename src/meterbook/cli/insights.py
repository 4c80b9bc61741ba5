"""What `report` prints for `--compare`, `--kinds`, `--forecast` and `--session`."""

from collections.abc import Callable
from typing import Any

from msgspec import UNSET, structs

from meterbook.cli.api import Api
from meterbook.cli.output import amount, label, print_note, print_table
from meterbook.core.calendar import calendar_for
from meterbook.reports.insights.change import Compared, SpendChange
from meterbook.reports.insights.forecast import Forecast
from meterbook.reports.insights.kinds import Kinds
from meterbook.reports.insights.sessions import SessionCall, SessionCalls
from meterbook.server.api.read_routes import get_analysis

_CAUSES = ("Number of calls", "Mix of models", "Size of calls", "Cache use", "Prices", "Refunds")
_PLANS = {
    "api": "Paid by use:",
    "subscription": "On a subscription, at API prices. This is not money that was spent:",
}


def print_plans_apart(
    api: Api, route: Callable[..., Any], given: dict[str, Any], show: Callable[[Any], None]
) -> None:
    """Where subscriptions were used, show the view once for money and once for them."""
    ever = api.call(get_analysis, by="plan", org_id=given["org_id"], start="1970-01-01")
    whole, shown = api.call(route, **given), {}
    for plan in _PLANS if any(row.plan == "subscription" for row in ever.rows) else ():
        if plan in given["filters"].get("plan", _PLANS):
            narrowed = given | {"filters": given["filters"] | {"plan": [plan]}}
            if _has_usage(answer := api.call(route, **narrowed)):
                shown[plan] = answer
    if "subscription" not in shown:
        show(whole)
        return
    for place, (plan, answer) in enumerate(shown.items()):
        print("\n" * bool(place) + _PLANS[plan])
        show(answer)


def _has_usage(answer: SpendChange | Kinds | Forecast | SessionCalls) -> bool:
    if isinstance(answer, SpendChange):
        periods = (answer.previous, answer.current)
        return any(each.totals.requests or each.totals.amount_micros for each in periods)
    if isinstance(answer, Forecast):
        return bool(answer.spent_micros or answer.expected_micros)
    return bool(answer.rows if isinstance(answer, Kinds) else answer.calls)


def print_change(answer: SpendChange) -> None:
    def cells(period: Compared) -> tuple[object, ...]:
        times = (f"{at:%Y-%m-%d %H:%M}" for at in (period.start, period.end))
        return *times, period.totals.requests, amount(period.totals.amount_micros)

    cost = f"({answer.meta.currency})>"
    print_table(f"From|To|Requests>|Cost {cost}", map(cells, (answer.previous, answer.current)))
    print()
    parts = zip(_CAUSES, map(amount, structs.astuple(answer.causes)), strict=True)
    print_table(f"Cause|Change {cost}", parts, ["Total", amount(answer.difference_micros)])
    rows = [
        (
            name,
            answer.names.get(name, {}).get(m.id) or label(name, m.id),
            *map(amount, (m.before_micros, m.after_micros, m.after_micros - m.before_micros)),
        )
        for name, movers in answer.movers.items()
        for m in movers
    ]
    if rows:
        print()
        print_table("Moved most|Which~|Before>|After>|Change>", rows)
    if any(p.totals.unpriced or p.totals.unmeasured for p in (answer.previous, answer.current)):
        print_note("Some requests have no price or no usage, and their cost is in neither period.")


def print_kinds(answer: Kinds) -> None:
    rows = [(row.kind, amount(row.amount_micros)) for row in answer.rows]
    print_table(
        f"Kind|Cost ({answer.meta.currency})>", rows, ["Total", amount(answer.amount_micros)]
    )
    print(f"Caching saved {amount(answer.cache_saved_micros)}.")


def print_forecast(answer: Forecast) -> None:
    figures = (answer.spent_micros, answer.expected_micros, answer.low_micros, answer.high_micros)
    shown = [None if each is None else amount(each) for each in figures]
    print_table("Month|So far>|Expected>|Low>|High>", [(f"{answer.start:%Y-%m}", *shown)])
    if answer.expected_micros is None:
        print("A forecast needs a week of history.")


def print_session(answer: SessionCalls) -> None:
    def cells(call: SessionCall) -> tuple[str, ...]:
        counts = (call.prompt_tokens, call.cache_read_tokens, call.output_tokens)
        context, cached, output = ("" if each is UNSET else f"{each:,}" for each in counts)
        return (
            f"{call.at.astimezone(calendar_for(answer.meta.timezone).zone):%m-%d %H:%M}",
            f"{call.model} ({call.agent})" if call.agent else call.model,
            *(context, f"lost: {call.cache_lost}" if call.cache_lost else cached, output),
            amount(call.amount_micros) if call.is_known else "unknown",
        )

    titles = f"Time|Model (agent)~|Context>|Cached>|Output>|Cost ({answer.meta.currency})>"
    print_table(titles, map(cells, answer.calls), gap=2)
    if answer.is_cut:
        print("There are more calls. Give a later --start for them.")

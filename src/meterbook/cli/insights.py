"""What `report` prints for `--compare`, `--kinds`, `--forecast` and `--session`."""

from msgspec import UNSET, structs

from meterbook.cli.output import amount, label, print_table
from meterbook.reports.insights.change import Compared, SpendChange
from meterbook.reports.insights.forecast import Forecast
from meterbook.reports.insights.kinds import Kinds
from meterbook.reports.insights.sessions import SessionCalls

_CAUSES = ("Number of calls", "Mix of models", "Size of calls", "Cache use", "Prices")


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
        print_table("Moved most|Which|Before>|After>|Change>", rows)
    if any(p.totals.unpriced or p.totals.unmeasured for p in (answer.previous, answer.current)):
        print("Some requests have no price or no usage, and their cost is in neither period.")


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
    rows = (
        (
            *(call.at, call.agent, call.model),
            *(
                None if each is UNSET else each
                for each in (call.prompt_tokens, call.cache_read_tokens, call.cache_lost)
            ),
            amount(call.amount_micros) if call.is_known else "unknown",
        )
        for call in answer.calls
    )
    print_table(
        f"Time|Agent|Model|Context>|Cached>|Cache lost|Cost ({answer.meta.currency})>", rows
    )
    if answer.is_cut:
        print("There are more calls. Give a later --start for them.")

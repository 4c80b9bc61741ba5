"""One provider's bill for a month, beside the books' `api` plan, by UTC day and model."""

from collections import Counter
from collections.abc import Sequence
from datetime import date
from decimal import Decimal
from fractions import Fraction
from typing import Any

from msgspec import Struct
from sqlalchemy import select

from meterbook.books.prices.providers import Providers
from meterbook.core.calendar import Month, calendar_for, range_of
from meterbook.core.errors import NotFound
from meterbook.core.scope import Scope
from meterbook.core.text import Id, Name, check_name
from meterbook.core.times import to_datetime
from meterbook.reports.reconciling.booked import Booked, by_utc_day
from meterbook.reports.reconciling.causes import (
    EXPLAINED,
    Cause,
    Pair,
    causes_of,
    place_tiers,
    steady_ratio,
)
from meterbook.reports.reconciling.names import Likeness, likeness_of, looks_like_a_model, match
from meterbook.storage.database import Database
from meterbook.storage.installation import read_installation
from meterbook.storage.schema import bill_lines

_REMEDIES: dict[Cause, str] = {
    "discount": (
        "Run `meterbook prices catalogue --provider {provider} --multiplier {times}`, then "
        "reprice the month."
    ),
    "fee": "It belongs to no call. To pass it on, make it a fixed cost.",
    "unpriced": "Run `meterbook prices update` or set a price, then `meterbook ledger settle`.",
    "approximate": "Set a price that covers these calls, then reprice the month.",
    "unmeasured": (
        "Some calls ended without their usage. Fetch batches' results through the proxy, and set "
        "`drain_after_disconnect`."
    ),
    "not_metered": "Send these calls through the proxy, or import them.",
    "not_billed": (
        "Load the bills of your other accounts under `--name`, or look for an import that counts "
        "twice."
    ),
    "billed_apart": "Anthropic's cost reports leave out the priority tier. Check its own invoice.",
}
_REMEDIES["surcharge"] = _REMEDIES["discount"]
_BILLED_APART = ("anthropic", "priority")


class ReconciliationSelection(Struct, kw_only=True):
    month: Month
    provider: Id
    org_id: Name | None = None


class BillRow(Struct):
    day: date
    model: str
    billed_micros: int
    booked_micros: int
    difference_micros: int
    cause: Cause


class Difference(Struct):
    cause: Cause
    difference_micros: int
    remedy: str


class Reconciliation(Struct):
    """The difference is billed less booked, over the days that the bill covers.

    In `explained_per_mille`, differences in both directions count against the books. It is null
    if nothing was billed. `multiplier` is the one for this provider that a steady ratio suggests.
    """

    org_id: str
    month: str
    provider: str
    currency: str
    billed_micros: int
    booked_micros: int
    difference_micros: int
    explained_per_mille: int | None
    days: int
    booked_on_other_days_micros: int
    multiplier: Decimal | None
    causes: list[Difference]
    rows: list[BillRow]


def reconcile(db: Database, scope: Scope, selection: ReconciliationSelection) -> Reconciliation:
    org_id = scope.viewed(selection.org_id)
    within, stored = range_of(selection.month, calendar_for("UTC")), bill_lines.c
    with db.read() as tx:
        providers, books = Providers(tx), read_installation(tx)
        provider = providers.named(check_name("provider", selection.provider))
        own = (stored.org_id == org_id, stored.provider == provider)
        lines = tx.rows(
            select(bill_lines).where(*own, stored.day_ms.between(within[0], within[1] - 1))
        )
        if not lines:
            raise NotFound(f"month: {provider} has no bill for it; run: meterbook bills load FILE")
        booked = [
            (day_ms, call[1], figures, (provider, tier) == _BILLED_APART)
            for (day_ms, plan, tier, *call), figures in by_utc_day(
                tx, org_id, within, ("plan", "tier", "provider", "model")
            )
            if plan == "api" and providers.of_call(*call) == provider
        ]
    days = {line.day_ms for line in lines}
    pairs = _paired(lines, [each for each in booked if each[0] in days], providers, provider)
    place_tiers(pairs)
    ratio = steady_ratio(pairs)
    rows = [
        BillRow(
            to_datetime(p.day_ms).date(),
            p.model,
            p.billed_micros,
            p.booked.micros,
            p.difference,
            cause,
        )
        for p, cause in zip(pairs, causes_of(pairs, ratio), strict=True)
        if p.billed_micros or any(p.booked)
    ]
    rows += (
        BillRow(to_datetime(p.day_ms).date(), p.model, 0, micros, -micros, "billed_apart")
        for p in pairs
        if (micros := p.apart.micros)
    )
    rows.sort(key=lambda row: (row.day, row.model))
    times = (
        ratio
        and Decimal(round(ratio * Fraction(books.provider_multipliers.get(provider, 1)) * 1_000))
        / 1_000
    )
    billed, spent = sum(r.billed_micros for r in rows), sum(r.booked_micros for r in rows)
    open_rows = [row for row in rows if row.cause not in EXPLAINED]
    unexplained = sum(abs(r.difference_micros) for r in open_rows if r.cause != "billed_apart")
    return Reconciliation(
        org_id=org_id,
        month=selection.month,
        provider=provider,
        currency=books.currency,
        billed_micros=billed,
        booked_micros=spent,
        difference_micros=billed - spent,
        explained_per_mille=max(0, billed - unexplained) * 1_000 // billed if billed > 0 else None,
        days=len(days),
        booked_on_other_days_micros=sum(each[2].micros for each in booked) - spent,
        multiplier=times or None,
        causes=_by_cause(open_rows, provider=provider, times=times),
        rows=rows,
    )


def _paired(
    lines: Sequence[Any],
    booked: list[tuple[int, str, Booked, bool]],
    providers: Providers,
    provider: str,
) -> list[Pair]:
    """A model has the name under which most was booked. A day with no models is compared whole."""
    by_amount = sorted(booked, key=lambda each: (each[2].micros, each[1]))
    names = {likeness_of(model): model for _, model, *_ in by_amount}
    itemised = {line.day_ms for line in lines if line.label}
    whole = {line.day_ms for line in lines if line.amount_micros} - itemised
    pairs: dict[tuple[int, Likeness], Pair] = {}
    for day_ms, model, figures, is_apart in booked:
        like = likeness_of("" if day_ms in whole else model)
        pair = pairs.setdefault((day_ms, like), Pair(day_ms, names.get(like, "")))
        if is_apart:
            pair.apart = pair.apart.plus(figures)
        else:
            pair.booked = pair.booked.plus(figures)
    for line in [line for line in lines if line.amount_micros]:
        like = match(line.label, names)
        is_model = (
            like in names
            or looks_like_a_model(line.label)
            or providers.has_model(provider, line.label)
        )
        new = Pair(line.day_ms, names.get(like, line.label), not (is_model or line.day_ms in whole))
        pair = pairs.setdefault((line.day_ms, like), new)
        pair.billed_micros += line.amount_micros
        pair.rounding_micros += line.rounding_micros
    return sorted(pairs.values(), key=lambda pair: (pair.day_ms, pair.model))


def _by_cause(rows: list[BillRow], **details: object) -> list[Difference]:
    """The largest first."""
    sums = Counter[Cause]()
    for row in rows:
        sums[row.cause] += row.difference_micros
    ranked = sorted(sums.items(), key=lambda each: -abs(each[1]))
    return [
        Difference(cause, micros, _REMEDIES[cause].format(**details)) for cause, micros in ranked
    ]

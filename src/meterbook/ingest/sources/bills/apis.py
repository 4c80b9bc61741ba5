"""Fetches a bill from a provider's cost API. The admin key is neither stored nor shown."""

import os
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, Literal
from urllib.parse import urlencode

import msgspec
from msgspec import Struct

from meterbook.core.errors import BadInput, Unavailable
from meterbook.core.money import EXACT
from meterbook.core.times import SECOND_MS, parse_time, to_datetime
from meterbook.ingest.sources.bills.bill import Bill, model_in_line_item
from meterbook.transport.fetching import fetch

Provider = Literal["anthropic", "openai"]

_PAGES_MAX = 1_000


class _Amount(Struct):
    value: Decimal | None = None
    currency: str | None = None


class _Result(Struct):
    """OpenAI's amount is in dollars, and Anthropic's in cents."""

    amount: _Amount | Decimal | None = None
    currency: str | None = None
    line_item: str | None = None
    model: str | None = None
    cost_type: str | None = None
    description: str | None = None


class _Day(Struct):
    results: list[_Result]
    start_time: int | None = None
    starting_at: str | None = None


class _Page(Struct):
    data: list[_Day]
    has_more: bool = False
    next_page: str | None = None


def fetch_bill(provider: Provider, start_ms: int, end_ms: int, base_url: str | None) -> Bill:
    """The range is whole UTC days, and at most a month."""
    variable = f"{provider.upper()}_ADMIN_KEY"
    if not (key := os.environ.get(variable, "").strip()):
        raise BadInput(f"set {variable} to an admin key; an ordinary API key cannot read costs")
    query: dict[str, Any] = {"bucket_width": "1d", "limit": 31}
    if provider == "openai":
        path, headers = "/v1/organization/costs", {"Authorization": f"Bearer {key}"}
        query |= {
            "start_time": start_ms // SECOND_MS,
            "end_time": end_ms // SECOND_MS,
            "group_by": "line_item",
        }
    else:
        path, headers = (
            "/v1/organizations/cost_report",
            {"x-api-key": key, "anthropic-version": "2023-06-01"},
        )
        first, last = (f"{to_datetime(ms):%Y-%m-%dT%H:%M:%SZ}" for ms in (start_ms, end_ms))
        query |= {"starting_at": first, "ending_at": last, "group_by[]": "description"}
    host = (base_url or f"https://api.{provider}.com").rstrip("/").removesuffix("/v1")
    bill = Bill(currency="USD")
    for day in _days(host + path, query, headers):
        at_ms = parse_time("the day", day.starting_at or (day.start_time or 0) * SECOND_MS)
        bill.add(provider, at_ms, "", None)
        for result in day.results:
            _add(bill, provider, at_ms, result)
    return bill


def _days(url: str, query: dict[str, Any], headers: dict[str, str]) -> Iterator[_Day]:
    """An error's body is not shown, since it can quote the key."""
    asked: set[str] = set()
    while len(asked) < _PAGES_MAX:
        status, body = fetch(f"{url}?{urlencode(query)}", headers)
        if status != 200:
            hint = "; is the key an admin key?" if status in (401, 403) else ""
            raise Unavailable(f"the cost API answered {status}{hint}")
        try:
            page = msgspec.json.decode(body, type=_Page)
        except msgspec.DecodeError:
            raise Unavailable("the cost API's answer is not a list of days") from None
        yield from page.data
        if not page.has_more:
            return
        if not page.next_page or page.next_page in asked:
            break
        asked.add(page.next_page)
        query["page"] = page.next_page
    raise Unavailable("the cost API's pages do not end")


def _add(bill: Bill, provider: str, at_ms: int, result: _Result) -> None:
    if isinstance(result.amount, _Amount):
        label = model_in_line_item(result.line_item or "")
        bill.add(provider, at_ms, label, result.amount.value, result.amount.currency or "")
    elif result.amount:
        is_fee = result.cost_type not in (None, "tokens")
        label = (result.cost_type if is_fee else result.model or result.description) or ""
        bill.add(provider, at_ms, label, result.amount.scaleb(-2, EXACT), result.currency or "")

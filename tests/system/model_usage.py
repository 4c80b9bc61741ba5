"""The model's reading of one event: its outcome, its buckets of tokens and their quality."""

from collections import namedtuple
from fractions import Fraction

OUTCOMES = ("success", "failed", "canceled", "rejected")

# What one revision says. Two copies of a revision conflict when their reports differ.
Report = namedtuple(
    "Report",
    "input cache_read cache_write output reasoning write_1h searches"
    " quality amount currency outcome units calls",
)


def text(fields, name):
    return fields.get(name) or ""


def outcome_of(event):
    status = event["request_status"]
    if status == "cancelled" or event.get("http_status_code") == 499:
        return "canceled"
    return status if status in OUTCOMES else "failed"


def units_of(event):
    """None if they are malformed."""
    given = event.get("units", {})
    if not isinstance(given, dict) or any(Fraction(str(q)) < 0 for q in given.values()):
        return None
    return {name: Fraction(str(q)) for name, q in given.items() if Fraction(str(q))}


def report_of(event):
    def count(name):
        return event.get(name) or 0

    fresh, output, total = count("input_tokens"), count("output_tokens"), count("total_tokens")
    read = event.get("cache_read_input_tokens")
    if read is None:
        read = count("cached_input_tokens")
    write, write_1h = count("cache_creation_input_tokens"), count("cache_creation_1h_input_tokens")
    reasoning, searches = count("reasoning_tokens"), count("web_search_requests")
    amount = event.get("billable_amount")
    amount = None if amount is None else Fraction(str(amount))

    inside = event.get("input_includes_cache")
    if inside is None:
        inside = total == fresh + output and read + write <= fresh
    if inside:
        fresh -= read + write
    part_exceeds_whole = fresh < 0 or reasoning > output or write_1h > write
    buckets = (max(fresh, 0), read, write, output)

    said = event.get("usage_quality")
    if said == "inconsistent" or part_exceeds_whole or total not in (0, sum(buckets)):
        quality = "inconsistent"
    elif not any(buckets) and not searches and not amount and not units_of(event):
        quality = "unmeasured"
    elif said == "partial" or event.get("completion") in ("partial", "interrupted"):
        quality = "partial"
    else:
        quality = "measured"
    parts = (reasoning, min(write_1h, write), searches)
    stated = (amount, text(event, "currency"), outcome_of(event), units_of(event) or {})
    stated += (event.get("request_count", 1),)
    return Report(*buckets, *parts, quality, *stated)

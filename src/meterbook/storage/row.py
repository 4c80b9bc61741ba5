"""The one row of the books. It can be an execution, an entry of the ledger and a line of the log.

A call's first sighting is all three at once, and nearly always stays the call's only row. A later
change appends a row for the execution's new state, one for each entry, and some for its lines.
"""

from collections.abc import Iterator, Sequence
from itertools import compress
from typing import Literal, get_args

from msgspec import Struct

from meterbook.core.measures import MEASURES

# The places in these two are stored, so a new name goes last.
Cause = Literal[
    "new", "revision", "refund", "pricing", "review", "set_back", "upgrade", "witness", "undo",
    "posting",
]  # fmt: skip
Kind = Literal["charge", "late_settlement", "correction", "refund", "topup", "adjustment"]
CAUSES: tuple[Cause, ...] = get_args(Cause)
KINDS: tuple[Kind, ...] = get_args(Kind)


class BookRow(Struct, gc=False):
    """The fields are the columns of `book_rows`. Those that the log reads come first."""

    event_seq: int = 0
    line_no: int = 0
    org_no: int = 0
    label_no: int = 0
    tag_no: int = 0
    booked_ms: int = 0
    fact_id: int = 0
    request_ms: int = 0
    # A bit for each of `BITS` that the row adds to the log. With none, it is no line.
    measures: int = 0
    weight: int = 0
    # An execution's settled amount, an entry's, or a line's. An entry takes it from the balance.
    amount_micros: int = 0
    # How much of the amount is not the provider's cost.
    markup_micros: int = 0
    input_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0
    reasoning_tokens: int = 0
    input_micros: int = 0
    cache_read_micros: int = 0
    cache_write_micros: int = 0
    output_micros: int = 0
    saved_micros: int = 0
    ttft_ms: int = 0
    latency_ms: int = 0
    # A hash of the event's id. The latency samples with the lowest are the ones drawn.
    sample_rank: int = 0
    cause: int = 0
    # This is 0 in a row that is no entry.
    entry_no: int = 0
    kind: int = 0
    # It is 1 while the row is its execution's latest state. No figure ever changes.
    is_current: int = 0
    # A row that is no state has the latest number given, so that entries are indexed in order.
    request_no: int = 0
    attribute_no: int = 0
    revision: int = 0
    # These are offsets from `request_ms`. They are nearly always zero, which takes no bytes.
    event_offset_ms: int = 0
    occurred_offset_ms: int = 0
    refunded_micros: int = 0
    cache_write_1h_tokens: int = 0
    web_searches: int = 0
    summed_calls: int = 0
    prompt_tokens_each: int = 0
    exclusion: str = ""
    review: str = ""
    event_id: str = ""
    request_id: str = ""
    response_id: str = ""
    error_code: str = ""
    claim_json: str = ""
    units_json: str = ""
    kinds_json: str = ""
    given_id: str = ""
    reason: str = ""


# A measure that counts adds the row's `weight`, and one of money its `amount_micros`. The bit
# `usage` adds each of `USAGE`. The places are stored, and the commonest are first, to stay small.
BITS = """requests success measured user_requests user_success executions samples charge_micros
    usage failed user_failed unmeasured canceled user_canceled user_pending partial unpriced
    approximate rejected user_rejected inconsistent late_settlement_micros late_settlements
    correction_micros corrections refund_micros refunds unit_micros""".split()  # noqa: SIM905
_FIELDS = BookRow.__struct_fields__
USAGE = _FIELDS[_FIELDS.index("markup_micros") : _FIELDS.index("ttft_ms")]
_TIMINGS = ("ttft_ms", "latency_ms")

# For each measure, the column that holds it, and the place of the bit that says whether it counts.
SOURCE_OF = {
    **{
        name: ("amount_micros" if name.endswith("_micros") else "weight", place)
        for place, name in enumerate(BITS)
        if name != "usage"
    },
    **{name: (name, BITS.index("usage")) for name in USAGE},
    **{name: (name, BITS.index("samples")) for name in _TIMINGS},
}
_SOURCES = [SOURCE_OF[name] for name in MEASURES]
OF_EVERY_FIRST = 1 << BITS.index("usage") | 1 << BITS.index("charge_micros")


def rows_of_line(sums: Sequence[int]) -> list[BookRow]:
    """As few rows as add up to some sums, which are in the order of `MEASURES`."""
    rows: list[BookRow] = []
    for (column, place), value in zip(_SOURCES, sums, strict=True):
        if not value:
            continue
        # A line has at most one sample. Its timings come after it, and go in the same row.
        fits = (
            r.measures >> place & 1 if column in _TIMINGS else getattr(r, column) in (0, value)
            for r in rows
        )
        if (row := next(compress(rows, fits), None)) is None:
            rows.append(row := BookRow())
        setattr(row, column, value)
        row.measures |= 1 << place
    return rows


def measures_in(rows: Sequence[BookRow], unused: set[str]) -> Iterator[str]:
    """Those of the `unused` measures that any of the rows adds to."""
    bits = 0
    for each in {row.measures for row in rows}:
        bits |= each
    for name in unused:
        column, place = SOURCE_OF[name]
        if bits >> place & 1 and any(getattr(row, column) for row in rows):
            yield name

"""What the log adds up. The tables' columns are made from these names."""

from msgspec import Struct


class Sums(Struct, gc=False):
    # Requests, under the dimensions of their deciding execution.
    requests: int = 0
    success: int = 0
    failed: int = 0
    canceled: int = 0
    rejected: int = 0
    measured: int = 0
    partial: int = 0
    unmeasured: int = 0
    inconsistent: int = 0
    unpriced: int = 0
    # Requests as each billed account sees them: decided by its own executions alone.
    user_requests: int = 0
    user_success: int = 0
    user_failed: int = 0
    user_canceled: int = 0
    user_rejected: int = 0
    user_pending: int = 0
    # Executions.
    executions: int = 0
    input_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0
    reasoning_tokens: int = 0
    # Ledger entries.
    charge_micros: int = 0
    late_settlement_micros: int = 0
    correction_micros: int = 0
    refund_micros: int = 0
    late_settlements: int = 0
    corrections: int = 0
    refunds: int = 0
    # How much of their amount is not the provider's cost. Refunds lower it.
    markup_micros: int = 0
    # Latency. A line holds at most one sample, and no sample is ever taken back.
    samples: int = 0
    ttft_ms: int = 0
    latency_ms: int = 0
    # Requests again.
    approximate: int = 0
    # Executions again: their net spend, by what it paid for. A reported amount is in none of these.
    input_micros: int = 0
    cache_read_micros: int = 0
    cache_write_micros: int = 0
    output_micros: int = 0
    # For the unit that the line's label `unit` names.
    unit_micros: int = 0
    # How much more the cached tokens would have cost as plain input.
    saved_micros: int = 0

    @property
    def amount_micros(self) -> int:
        return (
            self.charge_micros
            + self.late_settlement_micros
            + self.correction_micros
            + self.refund_micros
        )

    @property
    def cost_micros(self) -> int:
        return self.amount_micros - self.markup_micros

    @property
    def total_tokens(self) -> int:
        return (
            self.input_tokens
            + self.cache_read_tokens
            + self.cache_write_tokens
            + self.output_tokens
        )


class Folded(Sums, gc=False):
    """Sums over many lines, and the time of last use, which is the latest and not a sum."""

    last_used_ms: int = 0


LAST_USED = "last_used_ms"
MEASURES: tuple[str, ...] = Sums.__struct_fields__
MONEY_MEASURES = ("charge_micros", "late_settlement_micros", "correction_micros", "refund_micros")
# What can be summed by booking time.
BOOKED_MEASURES = (*MONEY_MEASURES, "markup_micros")
KIND_MEASURES = MEASURES[MEASURES.index("input_micros") :]
SAMPLE_MEASURES = ("samples", "ttft_ms", "latency_ms")
SUMMED_MEASURES = tuple(name for name in MEASURES if name not in SAMPLE_MEASURES)
# What requests and executions contribute. The other summed measures come from ledger entries.
COUNT_MEASURES = tuple(
    name
    for name in SUMMED_MEASURES
    if name not in (*BOOKED_MEASURES, "late_settlements", "corrections", "refunds")
)
HEALTH_MEASURES = (*MEASURES[: MEASURES.index("user_requests")], "executions")
ACTIVITY_MEASURES = tuple(name for name in SUMMED_MEASURES if name not in KIND_MEASURES)
IDENTITY_MEASURES = (
    *(name for name in MEASURES if not name.startswith("user_") and name not in KIND_MEASURES),
    LAST_USED,
)

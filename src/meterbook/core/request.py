"""A request is its executions. Its outcome and quality are derived from them, never stored."""

from collections.abc import Sequence

from meterbook.core.events.usage import Quality
from meterbook.core.execution import Execution


def deciding(executions: Sequence[Execution]) -> Execution:
    """The latest success, or the latest of all if none succeeded."""
    if len(executions) == 1:
        return executions[0]
    return max(
        executions, key=lambda e: (e.dimensions.outcome == "success", e.event_time, e.event_id)
    )


def quality_of(executions: Sequence[Execution]) -> Quality:
    qualities = {execution.usage.quality for execution in executions}
    if "inconsistent" in qualities:
        return "inconsistent"
    return qualities.pop() if len(qualities) == 1 else "partial"


def is_unpriced(executions: Sequence[Execution]) -> bool:
    return "unpriced" in [execution.priced_by for execution in executions]


def is_pending(decider: Execution) -> bool:
    """Whether a user is told that the request's amount may still change."""
    if decider.usage.quality == "unmeasured":
        return not is_refused_upstream(decider)
    return decider.usage.quality == "partial" or decider.priced_by == "unpriced"


def is_refused_upstream(execution: Execution) -> bool:
    """It failed with an HTTP error and no usage, and providers charge nothing for that."""
    has_error = execution.dimensions.outcome == "failed" and int(execution.http_status or 0) >= 400
    return has_error and execution.usage.quality == "unmeasured"


def is_approximate(executions: Sequence[Execution]) -> bool:
    return any(execution.doubt for execution in executions)


def count_of(executions: Sequence[Execution]) -> int:
    """How many requests it counts as. That is one, unless it is a sum of calls."""
    return max(execution.usage.summed_calls for execution in executions) or 1

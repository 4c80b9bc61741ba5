"""The charge that some vendors state in a usage object, in whichever protocol they speak."""

from decimal import Decimal
from typing import Any

from meterbook.core.events.event import BILLABLE_AMOUNT_MAX
from meterbook.core.money import EXACT
from meterbook.protocols.lenient import at

# For a table of counts, to which these are known.
CHARGE_FIELDS = dict.fromkeys(("cost", "cost_details", "cost_in_usd_ticks", "estimated_cost"), "")
_DOLLAR, _TICK = Decimal(1), Decimal("1e-10")


def stated_cost(usage: dict[str, Any]) -> Decimal | None:
    cost, scale = usage.get("cost"), _DOLLAR
    if isinstance(cost, dict):  # Perplexity
        cost = cost.get("total_cost") if cost.get("currency", "USD") == "USD" else None
    elif cost is None and (cost := usage.get("estimated_cost")) is None:  # DeepInfra
        cost, scale = usage.get("cost_in_usd_ticks"), _TICK  # xAI
    if cost is None:
        return None
    parts: list[Any] = [cost]
    # With the caller's own provider key, OpenRouter's `cost` is only its own fee.
    if usage.get("is_byok") is True:
        parts.append(at(usage, "cost_details", "upstream_inference_cost"))
    total = Decimal(0)
    for part in parts:
        if type(part) not in (int, Decimal) or not 0 <= part <= BILLABLE_AMOUNT_MAX // 2 / scale:
            return None
        total = EXACT.add(total, EXACT.multiply(part, scale))
    return total

"""How an execution ended."""

from meterbook.core.events.event import UsageEvent

_OUTCOMES = {
    "success": "success",
    "canceled": "canceled",
    "cancelled": "canceled",
    "rejected": "rejected",
}
_CLASS_BY_STATUS = {
    401: "auth",
    402: "quota",
    403: "auth",
    408: "timeout",
    429: "rate_limit",
    503: "overloaded",
    504: "timeout",
    529: "overloaded",
}
# An error inside a stream has status 200, so only its code can tell what it was.
_CLASS_BY_WORD = {
    "quota": "quota",
    "timeout": "timeout",
    "connect": "connection",
    "rate_limit": "rate_limit",
    "overloaded": "overloaded",
}


def outcome_of(event: UsageEvent) -> str:
    if event.http_status_code == 499:
        return "canceled"
    return _OUTCOMES.get(event.request_status.lower(), "failed")


def error_class_of(event: UsageEvent, outcome: str) -> str:
    """One of a few words for why a call failed or was rejected; empty for any other."""
    if outcome in ("success", "canceled"):
        return ""
    code, status = str(event.error_code or "").lower(), event.http_status_code or 0
    for word, error_class in _CLASS_BY_WORD.items():
        if word in code:
            return error_class
    if status in _CLASS_BY_STATUS:
        return _CLASS_BY_STATUS[status]
    return {4: "invalid_request", 5: "server"}.get(status // 100, "other")

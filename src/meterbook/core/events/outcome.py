"""How an execution ended, and why it failed."""

import re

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
# The code is asked before the status. An error inside a stream has the status 200, and an
# exhausted quota has the same 429 as a rate limit, although no retry will help.
_CLASS_BY_CODE = {
    error_class: re.compile(words, re.IGNORECASE)
    for error_class, words in {
        "quota": "quota|billing|(spend|usage)_?limit|credit_?balance|budget_?exceeded"
        "|insufficient_?(balance|credit)",
        "timeout": "timeout",
        "connection": "connect",
        "rate_limit": "rate_?limit",
        "overloaded": "overloaded",
    }.items()
}
# Some errors show an exhausted quota only in their details or their message. For each, this gives
# the code that we record, and the other words that mean the same.
_QUOTA_SIGNS = {
    code: re.compile("|".join([code, *phrases]))
    for code, *phrases in (
        # Anthropic: the cap of the usage tier, a limit that the customer set, and no credit.
        ("enforced_spend_limit_reached", "You have reached your API usage limits"),
        ("spend_limit_reached", "You have reached your specified (workspace )?API usage limits"),
        ("credit_balance_exhausted", "Your credit balance is too low"),
        # OpenAI, and Codex on a plan. Google opens a rate limit's message with the same sentence.
        ("organization_spend_limit_exceeded",),
        ("project_spend_limit_exceeded",),
        ("organization_usage_limit_exceeded",),
        ("insufficient_quota", r"You exceeded your current quota.{0,160}openai\.com"),
        ("usage_limit_reached",),
        # Google has one status for every limit, and names the limit in the details.
        ("daily_quota_exhausted", r"quotaId\W{1,12}\w{0,80}PerDay"),
    )
}
_SEARCHED_LENGTH_MAX = 4_096


def outcome_of(event: UsageEvent) -> str:
    if event.http_status_code == 499:
        return "canceled"
    return _OUTCOMES.get(event.request_status.lower(), "failed")


def precise_error_code(code: str, error_text: str | None) -> str:
    """`code`, unless the error's text shows an exhausted quota and the code does not.

    The result never holds any of the text, which may quote a prompt.
    """
    if not error_text or _CLASS_BY_CODE["quota"].search(code):
        return code
    text = error_text[:_SEARCHED_LENGTH_MAX]
    return next((known for known, sign in _QUOTA_SIGNS.items() if sign.search(text)), code)


def error_class_of(event: UsageEvent, outcome: str) -> str:
    """One of a few words for why a call failed or was rejected. It is empty for other calls."""
    if outcome in ("success", "canceled"):
        return ""
    code = precise_error_code(str(event.error_code or ""), event.error_message)
    for error_class, words in _CLASS_BY_CODE.items():
        if words.search(code):
            return error_class
    status = event.http_status_code or 0
    if status in _CLASS_BY_STATUS:
        return _CLASS_BY_STATUS[status]
    return {4: "invalid_request", 5: "server"}.get(status // 100, "other")

"""The proxy's own errors, each in the shape that the caller's SDK expects."""

import msgspec
from aiohttp import web

from meterbook.core.budgets.budget import Pool
from meterbook.core.money import in_words
from meterbook.core.times import to_datetime
from meterbook.protocols.protocol import Refusal
from meterbook.protocols.registry import PROTOCOLS
from meterbook.proxy.aws_signing import NotSigned

# Every SDK can find the message in this protocol's errors, so it serves when none is known.
_MOST_READABLE = "anthropic"
_RETRY_AFTER_SECONDS = 2
# In place of a status: the call may wait, and gets 429 if that takes too long.
NOT_YET = 0

UNKNOWN_KEY = Refusal(401, "invalid_api_key", "the key is missing, unknown, expired or revoked")
OFFBOARDED = Refusal(401, "invalid_api_key", "the key's owner has been offboarded")
NO_CREDENTIAL = Refusal(
    401,
    "invalid_api_key",
    "X-Meterbook-Key goes with a credential of your own; to use the org's, send it as the API key",
)
TWO_KEYS = Refusal(400, "invalid_request", "X-Meterbook-Key differs from the key that is sent")
NAMES_NO_ACCOUNTS = Refusal(
    403, "not_allowed", "only a key with names_accounts may send X-Meterbook-Account"
)
ACCOUNT_OFFBOARDED = Refusal(403, "not_allowed", "the account that is named has been offboarded")
BAD_ACCOUNT = Refusal(
    400, "invalid_request", "X-Meterbook-Account must be one name of 1 to 255 characters"
)
NO_POLICY = Refusal(
    503,
    "proxy_not_ready",
    "it has not heard from its server yet, so it knows no issued key",
    _RETRY_AFTER_SECONDS,
)
BUDGET_UNKNOWN = Refusal(
    NOT_YET,
    "proxy_not_ready",
    "its server has not said yet what is left of a new budget",
    _RETRY_AFTER_SECONDS,
)
OWNERS_UNKNOWN = Refusal(
    503,
    "proxy_not_ready",
    "its server knows who owns the provider's objects, and cannot be reached",
    _RETRY_AFTER_SECONDS,
)
NOT_FETCHED = Refusal(
    409,
    "not_finished",
    "this cannot be deleted until it has ended and its cost is known; cancel it, or wait",
)
UNLISTED = Refusal(502, "connection_error", "the provider's list could not be read to its end")
BAD_PATH = Refusal(400, "invalid_request", "a path may not have . or .. in it")
BODY_STALLED = Refusal(408, "request_timeout", "the request's body stopped arriving")
WEBSOCKET = Refusal(
    426, "websocket_refused", "this WebSocket cannot be metered, so it is not relayed; use HTTP"
)
BAD_HANDSHAKE = Refusal(400, "invalid_request", "the WebSocket's handshake is not valid")
NOT_SIGNED_FOR = Refusal(
    401, "invalid_api_key", "with no `keys` in its file, it signs calls only for its own machine"
)
MEMORY_FULL = Refusal(
    503,
    "proxy_overloaded",
    "other large calls fill the memory for bodies; try again shortly",
    _RETRY_AFTER_SECONDS,
)


def unknown_upstream(known: list[str]) -> Refusal:
    message = f"the path must begin with an upstream's name: /{', /'.join(known)}"
    return Refusal(404, "unknown_upstream", message)


def ambiguous(cause: str) -> Refusal:
    return Refusal(400, "invalid_request", f"the call could be read in two ways: {cause}")


def closed(method: str, path: str, upstream: str) -> Refusal:
    message = (
        f"{method} {path} is closed to calls on the org's key, since it cannot be metered or kept "
        f"to your own; the operator can open it with allow_paths on the upstream {upstream}"
    )
    return Refusal(403, "path_closed", message)


def not_found(kind: str) -> Refusal:
    return Refusal(404, "not_found", f"you have made no {kind.replace('_', ' ')} with this id")


def bad_tags(cause: Exception) -> Refusal:
    return Refusal(400, "invalid_request", f"X-Meterbook-Tags, or a field kept as a tag: {cause}")


def too_large(bytes_max: int) -> Refusal:
    message = f"a request's body is at most {bytes_max // 2**20} MiB"
    return Refusal(413, "request_too_large", message)


def upstream_failed(name: str, error: Exception) -> Refusal:
    if isinstance(error, TimeoutError):
        return Refusal(504, "timeout", f"{name} did not answer in time")
    if isinstance(error, NotSigned):
        return Refusal(502, "not_signed", f"the call to {name} could not be signed: {error}")
    return Refusal(502, "connection_error", f"{name} could not be reached")


def response_for(refusal: Refusal, protocol: str | None) -> web.Response:
    signed = refusal._replace(message=f"Meterbook proxy: {refusal.message}")
    headers = {"x-should-retry": "false"} if refusal.status in (402, 403) else {}
    if refusal.retry_after_seconds:
        headers["Retry-After"] = str(refusal.retry_after_seconds)
    return web.Response(
        status=refusal.status,
        body=msgspec.json.encode(PROTOCOLS[protocol or _MOST_READABLE].error_body(signed)),
        content_type="application/json",
        headers=headers,
    )


def for_client(refusal: Refusal, client: str | None) -> Refusal:
    """Codex retries a 402 or a 403 a dozen times. A 400 it shows, and does not retry."""
    is_retried = client == "codex" and refusal.status in (402, 403)
    return refusal._replace(status=400) if is_retried else refusal


def socket_message_for(refusal: Refusal) -> bytes:
    body = PROTOCOLS["openai"].error_body(
        refusal._replace(message=f"Meterbook proxy: {refusal.message}")
    )
    assert isinstance(body, dict)
    return msgspec.json.encode({"type": "error", "status": refusal.status, **body})


def not_allowed(what: str, allowed: list[str]) -> Refusal:
    return Refusal(
        403, "not_allowed", f"this key may not use {what}; it may use {', '.join(allowed)}"
    )


def no_provider_key(upstream: str, remedy: str) -> Refusal:
    return Refusal(
        403, "not_allowed", f"issued keys cannot use {upstream} until its operator {remedy}"
    )


def too_many_at_once(most: int) -> Refusal:
    return Refusal(
        NOT_YET, "rate_limited", f"this key may have {most:,} calls under way, and has that many", 1
    )


def all_reserved(pool: Pool) -> Refusal:
    message = f"what is left of {_named(pool)} is reserved for other calls; try again shortly"
    return Refusal(NOT_YET, "rate_limited", message, _RETRY_AFTER_SECONDS)


def unpriced(pool: Pool, model: str | None) -> Refusal:
    """`model` is None for a call that cannot be bounded at all."""
    cause = f"the model {model} has no price" if model else "the call's model cannot be read"
    cause = "the call's cost can be neither measured nor bounded" if model is None else cause
    return Refusal(402, "unpriced_model", f"{cause}, so it cannot be kept within {_named(pool)}")


def batch_too_dear(pool: Pool, worst_micros: int, left_micros: int, currency: str) -> Refusal:
    message = (
        f"the batch can cost {in_words(worst_micros, currency)}, and {_named(pool)} has "
        f"{in_words(left_micros, currency)} left; send fewer requests, or limit their output"
    )
    return Refusal(402, "budget_exceeded", message)


def budget_spent(pool: Pool, spent_micros: int, held_micros: int, currency: str) -> Refusal:
    held = f", and {in_words(held_micros, currency)} is held for calls whose cost is not known yet"
    held = held if held_micros else ""
    if pool.budget.period == "balance":
        state = f"the balance is {in_words(-spent_micros, currency)}{held}; it needs a top-up"
    else:
        resets = (
            f"resets at {to_datetime(pool.end_ms):%Y-%m-%dT%H:%M:%SZ}"
            if pool.start_ms
            else "never resets"
        )
        state = (
            f"{in_words(spent_micros, currency)} of its limit of "
            f"{in_words(pool.limit_micros, currency)}{held}; it {resets}"
        )
    return Refusal(402, "budget_exceeded", f"{_named(pool)} is spent: {state}")


def _named(pool: Pool) -> str:
    return f"the budget {pool.budget_id}" + (f" for {pool.value}" if pool.value else "")

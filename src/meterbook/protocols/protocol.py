"""The description that each protocol's module gives of itself."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from meterbook.protocols.body import Body
from meterbook.protocols.bounds import Worst
from meterbook.protocols.reader import Reader, Session
from meterbook.protocols.request import RequestFields, read_model
from meterbook.protocols.usage import ReportedUsage

# In a route, this stands for the method of a request that opens a WebSocket.
WEBSOCKET = "WEBSOCKET"

# A call on the org's key may take a route that is `free`, `metered`, or about an `object` of its
# own. A `shared` route costs nothing either, but it reaches what is everyone's, so it is closed.
Kind = Literal["free", "metered", "object", "shared", "closed"]


@dataclass(frozen=True, slots=True)
class Route:
    """One kind of call: who may make it, how it is read, and the most that it can use."""

    # With spaces between them. `*` stands for every method.
    methods: str
    # The end of the path, with `(a|b)` for a choice and `(a)?` for an option. `{id}` is any one
    # segment, `{name}` one that may have a colon,
    # `{...}` any number of further ones, and `{model}`, `{arn}` or `{rest}` the requested
    # model. Any other name in braces is the id of an object of that kind, which must be the
    # caller's own.
    path: str
    kind: Kind
    reader: type[Reader] = Reader
    read_request: Callable[[Body], RequestFields] = read_model
    # A metered route without this is bounded by the file that its request names.
    worst: Worst | None = None
    # Where the requested model is named, unless a deployment in the path names it.
    model_in: Literal["body", "path", "query"] = "body"
    # A model writes the reply, so its timings are latency samples.
    generates: bool = False
    # The reply repeats the usage of an earlier call.
    is_repeat: bool = False
    # Other APIs have this path too, so it counts only on an upstream of this protocol.
    is_ambiguous: bool = False
    # The kind of object that the call makes, and the kind that its reply lists.
    makes: str = ""
    lists: str = ""
    # How many a list gives if it is not told.
    list_size: int = 20
    # For a WebSocket: what finds the replies among its messages.
    session: type[Session] | None = None
    # For a reply with links that would lead the client past the proxy: given the address that
    # the client called and the reply, it returns the reply with links that lead to the proxy.
    relink: Callable[[str, bytes], bytes] | None = None

    @property
    def may_cost(self) -> bool:
        return self.kind in ("metered", "closed")


def closed(*names: str) -> Route:
    """Everything at and below these paths."""
    return Route("*", f"/({'|'.join(names)}){{...}}", "closed")


class Refusal(NamedTuple):
    """An error of the proxy's own."""

    status: int
    code: str
    message: str
    retry_after_seconds: int | None = None


@dataclass(frozen=True, kw_only=True)
class Protocol:
    name: str
    # The first that fits a call counts.
    routes: tuple[Route, ...]
    # A path that contains one of these is of this protocol, when a gateway reports only the path.
    path_marks: tuple[str, ...] = ()
    # What the address of a call says about its rates: a regular expression, a name and a value.
    context_in_url: tuple[tuple[str, str, str], ...] = ()
    # The parameter that asks for the page of a list after some id.
    after_parameter: str = "after"
    # Reads a usage object that has come without its reply.
    parse_usage: Callable[[dict[str, Any]], ReportedUsage]

    # The headers that can carry a key. The proxy sends a key in the first.
    auth_headers: tuple[str, ...]
    # The query parameters that can carry a key.
    auth_parameters: tuple[str, ...] = ()
    # A key that begins with one of these may belong to a flat plan. It does if the reply has a
    # header that begins with one of `plan_headers`.
    plan_key_prefixes: tuple[str, ...] = ()
    plan_headers: tuple[str, ...] = ()
    # Regular expressions for the names of the reply's headers that describe a quota.
    quota_headers: tuple[str, ...] = ()
    # Puts a refusal into the JSON that this protocol's SDKs expect.
    error_body: Callable[[Refusal], object]

    # The environment variables in which its SDK looks for a key.
    key_variables: tuple[str, ...] = ()
    # Where calls go when the proxy has no file. None if the provider has no one address.
    default_base_url: str | None
    # What `meterbook up` prints to point the SDK, and then other programs, at the upstream `{url}`.
    sdk_hint: str
    other_hints: tuple[str, ...] = ()

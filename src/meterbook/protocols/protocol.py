"""The description that each protocol's module gives of itself."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from meterbook.protocols.reader import Reader, Session
from meterbook.protocols.request import Body, RequestFields, read_model

# Most providers list their models and keep files under these paths, and charge for neither.
MODEL_AND_FILE_PATHS = (
    r"(?:^|/v\d\w*|/openai)(?:/models|/files(?:/[^/:]+(?:/content|:download)?)?)",
    r"/v\d\w*/models/[^/:]+",
)

# In a route, this stands for the method of a request that opens a WebSocket.
WEBSOCKET = "WEBSOCKET"


@dataclass(frozen=True, slots=True)
class Route:
    """One kind of call, and how to read its request and its reply."""

    # A regular expression for the end of the path, in lower case.
    path: str
    reader: type[Reader] = Reader
    read_request: Callable[[Body], RequestFields] = read_model
    # None stands for every method.
    method: str | None = "POST"
    # A model writes the reply, so its timings are latency samples.
    generates: bool = False
    # The reply repeats the usage of an earlier call.
    is_repeat: bool = False
    # Other APIs have this path too, so it counts only on an upstream of this protocol.
    is_ambiguous: bool = False
    # For a WebSocket: what finds the replies among its messages.
    session: type[Session] | None = None
    # For a reply with links that would lead the client past the proxy: given the address that
    # the client called and the reply, it returns the reply with links that lead to the proxy.
    relink: Callable[[str, bytes], bytes] | None = None


class Refusal(NamedTuple):
    """An error of the proxy's own."""

    status: int
    code: str
    message: str
    retry_after_seconds: int | None = None


@dataclass(frozen=True, kw_only=True)
class Protocol:
    name: str
    routes: tuple[Route, ...]
    # Regular expressions for the ends of the paths that are known to cost nothing, in lower case.
    free_paths: tuple[str, ...] = ()
    # A path that contains one of these is of this protocol, when a gateway reports only the path.
    path_marks: tuple[str, ...] = ()
    # A regular expression whose one group finds the model in a path that names it.
    model_in_path: str | None = None
    # What the address of a call says about its rates: a regular expression, a name and a value.
    context_in_url: tuple[tuple[str, str, str], ...] = ()

    # The headers that can carry a key. The proxy sends a key in the first.
    auth_headers: tuple[str, ...]
    # The query parameters that can carry a key.
    auth_parameters: tuple[str, ...] = ()
    # A key that begins with one of these belongs to a flat plan.
    subscription_key_prefixes: tuple[str, ...] = ()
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

"""The description that each protocol's module gives of itself."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from msgspec import Struct

from meterbook.protocols.lenient import lenient_decoder, name_in
from meterbook.protocols.reader import Reader

# Most providers list their models and keep files under these paths, and charge for neither.
MODEL_AND_FILE_PATHS = (
    r"(?:^|/v\d\w*|/openai)(?:/models|/files(?:/[^/:]+(?:/content|:download)?)?)",
    r"/v\d\w*/models/[^/:]+",
)

Body = bytes | bytearray


class RequestFields(NamedTuple):
    """What metering needs to know from a request's body."""

    model: str = ""
    is_background: bool = False
    # Set if the reply would have no usage. It returns a body that asks for the usage.
    ask_for_usage: Callable[[Body], Body] | None = None


class _Request(Struct):
    model: Any = None


_decode_request = lenient_decoder(_Request)


def read_model(body: Body) -> RequestFields:
    return RequestFields(name_in((_decode_request(body) or _Request()).model))


@dataclass(frozen=True, slots=True)
class Route:
    """One kind of call, and how to read its request and its reply."""

    # A regular expression for the end of the path, in lower case.
    path: str
    reader: type[Reader]
    read_request: Callable[[Body], RequestFields] = read_model
    # None stands for every method.
    method: str | None = "POST"
    # A model writes the reply, so its timings are latency samples.
    generates: bool = False
    # The reply repeats the usage of an earlier call.
    is_repeat: bool = False
    # Other APIs have this path too, so it counts only on an upstream of this protocol.
    is_ambiguous: bool = False


class Refusal(NamedTuple):
    """An error of the proxy's own."""

    status: int
    code: str
    message: str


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

    # Where calls go when the proxy has no file. None if the provider has no one address.
    default_base_url: str | None
    # What `meterbook up` prints to point the SDK, and then other programs, at the upstream `{url}`.
    sdk_hint: str
    other_hints: tuple[str, ...] = ()

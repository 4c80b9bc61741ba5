"""What a request says about whose work the call is."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, TypedDict
from urllib.parse import unquote

from msgspec import Struct
from msgspec.structs import replace

from meterbook.core.errors import BadInput
from meterbook.core.events.event import UsageEvent
from meterbook.core.tags import AGENT_TAG, TAG_NAME, TAGS_MAX
from meterbook.core.text import NAME_LENGTH_MAX, clean_name, redact
from meterbook.protocols.body import Body
from meterbook.protocols.clients import client_of
from meterbook.protocols.lenient import at, lenient_decoder
from meterbook.proxy.callers import Caller

# Our own comes first, and then Claude Code's, Codex's and OpenCode's.
_SESSION_HEADERS = (
    "x-meterbook-session",
    "x-claude-code-session-id",
    "session-id",
    "session_id",
    "x-session-affinity",
)


class Labels(Struct, frozen=True):
    project: str | None = None
    session: str | None = None
    client: str | None = None
    tags: dict[str, str] | None = None


def labels_in(headers: Mapping[str, str]) -> Labels:
    session = next(filter(None, map(headers.get, _SESSION_HEADERS)), "")
    given = headers.get("x-meterbook-tags")
    tags = _tags_in(given) if given else {}
    # Codex gives its main thread the session's own id.
    agent = headers.get("x-claude-code-agent-id") or headers.get("thread-id")
    if agent and agent != session and len(tags) < TAGS_MAX:
        tags.setdefault(AGENT_TAG, clean_name(agent))
    project = headers.get("x-meterbook-project")
    return Labels(
        project and clean_name(project),
        (session and clean_name(session)) or None,
        client_of(headers.get("user-agent", "")[:200]),
        tags or None,
    )


def _tags_in(header: str) -> dict[str, str]:
    """`name=value` pairs between commas. A value may be percent-encoded, as in W3C baggage."""
    tags = {}
    for pair in filter(str.strip, header.split(",")):
        name, equals, value = (part.strip() for part in pair.partition("="))
        if not (equals and TAG_NAME.fullmatch(name)):
            raise BadInput("each tag is name=value, and a name is 1 to 64 of a-z, 0-9, _ and -")
        if len(value := unquote(value)) > NAME_LENGTH_MAX:
            raise BadInput(f"the value of {name} is longer than {NAME_LENGTH_MAX} characters")
        tags[name] = clean_name(value)
    if len(tags) > TAGS_MAX:
        raise BadInput(f"a call has at most {TAGS_MAX} tags")
    return tags


def with_body_tags(labels: Labels, body: Body, paths: Mapping[str, str]) -> Labels:
    """`paths` has, for each tag, its field in the request's JSON. A header's tag comes first."""
    fields, tags = _decoder(tuple({path.partition(".")[0]: 0 for path in paths.values()}))(body), {}
    for name, path in paths.items():
        if isinstance(value := at(fields, *path.split(".")), str | int):
            if len(text := str(value)) > NAME_LENGTH_MAX:
                raise BadInput(f"{path} is longer than {NAME_LENGTH_MAX} characters")
            tags[name] = clean_name(redact(text))
    if len(tags := tags | (labels.tags or {})) > TAGS_MAX:
        raise BadInput(f"a call has at most {TAGS_MAX} tags, with those from its body")
    return replace(labels, tags=tags or None)


@lru_cache(maxsize=8)
def _decoder(names: tuple[str, ...]) -> Callable[[Body], Any]:
    """It builds only these fields, and passes over the prompt."""
    return lenient_decoder(TypedDict("Named", dict.fromkeys(names, Any), total=False))  # type: ignore[operator]


OTHER = "(other)"
_FIELDS = ("project", "model", "requested_model", "client", "request_path")
_OWNERS_VALUES_MAX, _PAID_VALUES_MAX = 200, 50_000


class MadeUp:
    def __init__(self) -> None:
        self._paid: set[str | None] = {None, ""}
        self._unpaid: dict[tuple[str, str], set[str]] = {}

    def note_paid(self, event: UsageEvent) -> None:
        if len(self._paid) < _PAID_VALUES_MAX:
            self._paid.update(
                (event.project, event.requested_model, event.client, event.request_path)
            )

    def bound(self, event: UsageEvent, caller: Caller) -> None:
        """Anyone can make up a provider's key, so those callers count as one."""
        who = (caller.key.account_id or caller.key.id) if caller.is_ours else ""
        own = self._unpaid.setdefault((event.org_id, who), set())
        for field in _FIELDS:
            if (value := getattr(event, field)) in self._paid or value in own:
                continue
            if len(own) < _OWNERS_VALUES_MAX:
                own.add(value)
            else:
                setattr(event, field, OTHER)

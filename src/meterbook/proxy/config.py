"""What the proxy's YAML file may say, and the checks on it."""

import os
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct, field
from yarl import URL

from meterbook.core.budgets.keys import KeyTerms, Spares
from meterbook.core.converting import convert_settings
from meterbook.core.digests import secret_digest
from meterbook.core.dimensions import DEFAULT_ORG
from meterbook.core.errors import BadInput
from meterbook.core.events.batch import BATCH_EVENTS_MAX
from meterbook.core.system.yaml_file import expand_variables, parse_yaml
from meterbook.core.tags import TAG_NAME
from meterbook.core.text import Id, Name
from meterbook.core.times import Duration
from meterbook.protocols.registry import PROTOCOLS, AuthHeader, ProtocolName

BatchSize = Annotated[int, Meta(ge=1, le=BATCH_EVENTS_MAX)]

_OWN_PATHS = ("health", "metrics", "ready")


class _Section(Struct, kw_only=True, forbid_unknown_fields=True):
    pass


class Listen(_Section):
    host: str = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, lt=2**16)] = 27200
    tls_cert: str = ""
    tls_key: str = ""


class Upstream(_Section):
    name: Annotated[Id, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]*$", examples=["openai-eu"])]
    protocol: ProtocolName
    base_url: str
    provider: Name | None = None
    api_key_env: str | list[str] | None = None
    api_key_file: str | list[str] | None = None
    auth_header: AuthHeader | None = None
    include_usage: bool = True
    subscription: bool = False
    timeout: Duration = "15m"
    proxy_url: str | None = None
    # For signing calls to Bedrock, if the address does not name it.
    region: Name | None = None
    allow_paths: list[Annotated[str, Meta(pattern=r"^[/*]", examples=["/v1/fine_tuning/*"])]] = []
    failover: Spares = []

    @property
    def key_variables(self) -> list[str]:
        return _listed(self.api_key_env)

    @property
    def key_files(self) -> list[str]:
        return _listed(self.api_key_file)


def _listed(given: str | list[str] | None) -> list[str]:
    return given if isinstance(given, list) else [given] if given else []


class Key(KeyTerms):
    id: Id
    token: str | None = None
    token_sha256: (
        Annotated[str, Meta(pattern="^[0-9a-fA-F]{64}$", description="64 hex digits")] | None
    ) = None
    org_id: Id = DEFAULT_ORG
    account_id: Name = ""
    seat_id: Name = ""
    binding_id: Name = ""
    expires_at: str | None = None


class Events(_Section):
    collector_url: str = "http://127.0.0.1:27300"
    collector_token: str = ""
    wal_dir: str = ""
    wal_max_bytes: Annotated[int, Meta(ge=2**16)] = 2**30
    queue_capacity: Annotated[int, Meta(ge=1)] = 10_000
    batch_size: BatchSize = 100
    upload_batch_size: BatchSize | None = None
    upload_interval: Duration = "5s"


def _default_upstreams() -> list[Upstream]:
    return [
        Upstream(name, name, url) for name, p in PROTOCOLS.items() if (url := p.default_base_url)
    ]


class Config(_Section):
    listen: Listen = field(default_factory=Listen)
    upstreams: list[Upstream] = field(default_factory=_default_upstreams)
    keys: list[Key] = field(default_factory=list)
    events: Events = field(default_factory=Events)
    tags_from_body: list[Id] | dict[str, Id] = field(default_factory=list)
    require_keys: bool | None = None
    drain_after_disconnect: Duration | None = None
    shutdown_timeout: Duration = "5m"
    bodies_max_bytes: Annotated[int, Meta(ge=2**20)] = 256 * 2**20
    workers: Annotated[int, Meta(ge=1, le=64)] = 1


def read_config(path: Path | None) -> Config:
    """With no file, calls to the three big providers are passed through.

    Paths in the file are relative to its folder.
    """
    if path is None:
        return Config()
    try:
        content, mistake = parse_yaml(path)
        if mistake or not content:
            raise BadInput(mistake or "is empty")
        config = convert_settings(_without_templates(content), Config, expand_variables)
        _check_key_variables(content, config)
        _check(config)
    except BadInput as error:
        raise BadInput(f"{path.name}: {error}") from None

    def beside(given: str) -> str:
        return given and str(path.absolute().parent / Path(given).expanduser())

    listen, events = config.listen, config.events
    listen.tls_cert, listen.tls_key = beside(listen.tls_cert), beside(listen.tls_key)
    events.wal_dir = beside(events.wal_dir)
    for upstream in config.upstreams:
        upstream.api_key_file = [beside(each) for each in upstream.key_files] or None
    events.batch_size = events.upload_batch_size or events.batch_size
    return config


def keys_still_listed(path: Path, keys: list[Key]) -> list[Key]:
    """Those of `keys` that the file still lists, whatever mistakes it has.

    A key counts as listed if an entry under `keys` has both its id and its token. Raises BadInput
    if the file does not parse.
    """
    listed = set()
    for entry in _entries(parse_yaml(path).content, "keys"):
        for name in entry.keys() & {"token", "token_sha256"}:
            written = {"id": entry.get("id"), name: entry[name]}
            with suppress(BadInput):
                listed.add(_identity(convert_settings(written, Key, expand_variables)))
    return [key for key in keys if _identity(key) in listed]


def _identity(key: Key) -> tuple[str, str]:
    return key.id, (key.token_sha256 or "").lower() or secret_digest(key.token or "")


def _entries(content: object, section: str) -> list[dict[object, object]]:
    entries = content.get(section) if isinstance(content, dict) else None
    return [e for e in entries if isinstance(e, dict)] if isinstance(entries, list) else []


def _without_templates(content: object) -> object:
    """As in a Compose file, a section whose name begins with `x-` only holds anchors to merge."""
    if not isinstance(content, dict):
        return content
    return {name: value for name, value in content.items() if not str(name).startswith("x-")}


def _check_key_variables(content: object, config: Config) -> None:
    """`api_key_env: ${OPENAI_API_KEY}` puts the key itself where a variable's name belongs."""
    for written, upstream in zip(_entries(content, "upstreams"), config.upstreams, strict=False):
        is_expanded = upstream.api_key_env != written.get("api_key_env")
        if is_expanded and not all(name in os.environ for name in upstream.key_variables):
            raise BadInput(
                f"upstream {upstream.name}: api_key_env: must name a variable that is set; "
                "write the name without ${ }"
            )


def _check(config: Config) -> None:
    _check_unique("upstreams: the name", [upstream.name for upstream in config.upstreams])
    _check_unique("keys: the id", [key.id for key in config.keys])
    _check_url("events.collector_url", config.events.collector_url)
    if config.workers > 1 and os.name == "nt":
        raise BadInput("workers: on Windows there can be only one")
    if config.listen.tls_key and not config.listen.tls_cert:
        raise BadInput("listen: tls_key needs tls_cert")
    for upstream in config.upstreams:
        _check_url(f"upstream {upstream.name}: base_url", upstream.base_url)
        if upstream.proxy_url:
            _check_url(f"upstream {upstream.name}: proxy_url", upstream.proxy_url, may_log_in=True)
        _check_provider_keys(upstream)
        if upstream.name in _OWN_PATHS:
            raise BadInput(f"upstreams: /{upstream.name} is the proxy's own")
    protocols = {upstream.name: upstream.protocol for upstream in config.upstreams}
    for key in config.keys:
        if bool(key.token) == bool(key.token_sha256):
            raise BadInput(f"key {key.id}: give either token or token_sha256")
        if not all(map(TAG_NAME.fullmatch, key.tags or ())):
            raise BadInput(f"key {key.id}: tags: a name is 1 to 64 of a-z, 0-9, _ and -")
        if unknown := set(key.upstreams or ()) - protocols.keys():
            raise BadInput(f"key {key.id}: upstreams: there is no upstream {min(unknown)!r}")
        for first, spares in (key.failover or {}).items():
            _check_spares(f"key {key.id}", first, spares, protocols)
    for upstream in config.upstreams:
        _check_spares(f"upstream {upstream.name}", upstream.name, upstream.failover, protocols)


def _check_provider_keys(upstream: Upstream) -> None:
    """No entry is quoted, since it may be a key that was written here by mistake."""
    if upstream.api_key_env and upstream.api_key_file:
        raise BadInput(f"upstream {upstream.name}: give either api_key_env or api_key_file")
    for name in ("api_key_env", "api_key_file"):
        if isinstance(given := getattr(upstream, name), list):
            if not (given and all(given)):
                raise BadInput(f"upstream {upstream.name}: {name}: the list or an entry is empty")
            if len(set(given)) < len(given):
                raise BadInput(f"upstream {upstream.name}: {name}: an entry is given twice")


def _check_spares(place: str, first: str, spares: list[str], protocols: dict[str, str]) -> None:
    if unknown := {first, *spares} - protocols.keys():
        raise BadInput(f"{place}: failover: there is no upstream {min(unknown)!r}")
    if any(protocols[spare] != protocols[first] for spare in spares):
        raise BadInput(f"{place}: failover: a spare must have {first}'s protocol")


def _check_unique(what: str, names: list[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise BadInput(f"{what} {name!r} is used twice")


def _check_url(name: str, text: str, may_log_in: bool = False) -> None:
    try:
        url = URL(text)
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host or url.query or url.fragment:
        raise BadInput(f"{name}: must be an http or https URL with no query")
    if url.user and not may_log_in:
        raise BadInput(f"{name}: must name no user")

"""A setting comes from a flag, the environment, meterbook.toml or its default, in that order."""

import os
import sys
import tomllib
from datetime import date
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct
from platformdirs import user_data_dir

from meterbook.core.converting import convert_settings
from meterbook.core.dimensions import DEFAULT_ORG
from meterbook.core.errors import BadInput
from meterbook.core.text import Id
from meterbook.core.times import Duration, duration_seconds

ROLES = ("collector", "pipeline", "query")
UnknownKeys = Literal["trust", "review"]

_FILE_NAME = "meterbook.toml"


class Settings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    data: str
    database: str | None = None
    listen: str = "127.0.0.1:27300"
    roles: str | list[str] = ",".join(ROLES)
    timezone: str | None = None
    currency: str | None = None
    service_token: str | None = None
    unknown_keys: UnknownKeys | None = None
    users_see_tokens: bool = False
    key_sign_in: bool = False
    users_make_keys: bool = False
    public_url: str | None = None
    oidc_issuer: str | None = None
    oidc_client_id: str | None = None
    oidc_client_secret: str | None = None
    oidc_scopes: str = "openid email profile"
    oidc_org: Id = DEFAULT_ORG
    oidc_account_claim: str = "email"
    oidc_groups_claim: str = "groups"
    # Each is a table from a group, or text such as `staff=user,finance=viewer`.
    oidc_roles: str | dict[str, str] = ""
    oidc_teams: str | dict[str, str] = ""
    catalogue_url: str = "https://genai-prices.pydantic.dev/v1/prices"
    catalogue_refresh: bool = False
    log_level: str = "info"
    archive_dir: str | None = None
    archive_after_days: Annotated[int, Meta(ge=1, le=36_500)] | None = None
    raw_days: Annotated[int, Meta(ge=1, le=36_500)] | None = None
    read_database: str | None = None
    clickhouse: str | None = None
    clickhouse_cluster: Annotated[str, Meta(pattern=r"^[\w.{}-]+$", examples=["main"])] | None = (
        None
    )
    projectors: Annotated[int, Meta(ge=1, le=64)] = 1
    backlog_max: Annotated[int, Meta(ge=1, le=10**12)] = 1_000_000
    request_timeout: Duration = "30s"
    backup_dir: str | None = None
    backup_every: Duration = "24h"
    backup_keep: Annotated[int, Meta(ge=1)] = 7
    config: str | None = None
    proxy_listen: str | None = None
    cpa_url: str | None = None
    cpa_key: str | None = None
    cpa_org: Id = DEFAULT_ORG
    cpa_since: str | None = None

    @property
    def folder(self) -> Path:
        return Path(self.data).expanduser().absolute()

    @property
    def cpa_wal_folder(self) -> Path:
        return self.folder / "cpa-wal"

    @property
    def request_seconds_max(self) -> float:
        return max(0.001, duration_seconds(self.request_timeout))

    @property
    def address_path(self) -> Path:
        """While a server runs on this folder, this file has its address."""
        return self.folder / "address"

    @property
    def sqlite_path(self) -> Path:
        return self.folder / "meterbook.db"

    @property
    def database_url(self) -> str:
        return self.database or f"sqlite:///{self.sqlite_path}"

    @property
    def may_have_books(self) -> bool:
        """Only opening it can tell whether a database that is named holds any."""
        return bool(self.database) or self.sqlite_path.exists()

    def node_roles(self) -> frozenset[str]:
        names = self.roles.split(",") if isinstance(self.roles, str) else self.roles
        roles = frozenset(name.strip() for name in names)
        if not roles or not roles <= set(ROLES):
            raise BadInput(f"roles: must be one or more of {', '.join(ROLES)}")
        return roles


def default_folder() -> str:
    return user_data_dir("meterbook", appauthor=False)


def load_settings(*, in_working_folder: bool = True, **flags: object) -> Settings:
    given = _from_environment() | {name: v for name, v in flags.items() if v is not None}
    data_folder = Path(str(given.get("data", default_folder()))).expanduser()
    from_file = _from_file([Path(), data_folder] if in_working_folder else [data_folder])
    # At a terminal, routine log lines would bury the links and addresses that are printed there.
    defaults = {"data": default_folder()} | (
        {"log_level": "warning"} if sys.stderr.isatty() else {}
    )
    try:
        return convert_settings(defaults | from_file | given, Settings)
    except BadInput as error:
        raise BadInput(f"settings: {error}") from None


def _from_environment() -> dict[str, object]:
    """Only SERVICE_TOKEN is read without the prefix. Other plain names may be another program's."""
    found = {n: os.environ.get(f"METERBOOK_{n.upper()}") for n in Settings.__struct_fields__}
    found["service_token"] = found["service_token"] or os.environ.get("SERVICE_TOKEN")
    return {name: value for name, value in found.items() if value}


def _from_file(folders: list[Path]) -> dict[str, object]:
    """Read the file in the first folder that has one."""
    for path in (folder / _FILE_NAME for folder in folders):
        if path.is_file():
            try:
                found = tomllib.loads(path.read_text(encoding="utf-8-sig"))
                return {n: v.isoformat() if isinstance(v, date) else v for n, v in found.items()}
            except ValueError as error:
                raise BadInput(f"{path}: is not TOML in UTF-8: {error}") from None
    return {}


def split_address(field: str, address: str) -> tuple[str, int]:
    """Read HOST:PORT. An empty host means every interface."""
    host, colon, port = address.rpartition(":")
    if not (colon and port.isascii() and port.isdigit() and len(port) < 6 and int(port) < 2**16):
        raise BadInput(f"{field}: {address!r} is not HOST:PORT")
    return host.strip("[]") or "0.0.0.0", int(port)

"""The proxy's configuration as it is used: the file, and what the settings add to it."""

from pathlib import Path

from msgspec import Struct

from meterbook.core.errors import BadInput
from meterbook.core.system.settings import Settings, split_address
from meterbook.proxy.config import Config, read_config


class Launch(Struct):
    settings: Settings
    # Set when the collector is in the same command, and then wins over the file.
    own_collector_url: str | None = None

    @property
    def path(self) -> Path | None:
        return Path(self.settings.config) if self.settings.config else None

    def load(self) -> Config:
        config = read_config(self.path)
        events = config.events
        if address := self.settings.proxy_listen:
            config.listen.host, config.listen.port = split_address("proxy_listen", address)
        if self.own_collector_url:
            events.collector_url, events.collector_token = self.own_collector_url, ""
            events.upload_interval = "250ms"
        events.collector_token = events.collector_token or self.settings.service_token or ""
        events.wal_dir = events.wal_dir or str(self.settings.folder / "usage-wal")
        if not events.collector_token:
            raise BadInput(
                "the proxy needs a token for the collector: set events.collector_token or "
                "SERVICE_TOKEN to one from `meterbook tokens create`, or run `meterbook up`"
            )
        return config

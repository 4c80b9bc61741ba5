"""The proxy's configuration as it is used: its file, completed by the settings."""

from pathlib import Path

from msgspec import Struct, field

from meterbook.core.errors import BadInput
from meterbook.core.system.settings import Settings, split_address
from meterbook.core.times import duration_seconds
from meterbook.proxy.config import Config, Events, read_config
from meterbook.proxy.workers import Worker
from meterbook.transport.outbox.collector import HttpCollector
from meterbook.transport.outbox.event_queue import Limits
from meterbook.transport.outbox.outbox import GATHER_SECONDS, Outbox


class Launch(Struct):
    settings: Settings
    # `meterbook up` sets this to its own server, in place of the collector that the file names.
    own_collector_url: str | None = None
    worker: Worker = field(default_factory=Worker)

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


def collector_of(config: Events) -> HttpCollector:
    return HttpCollector(config.collector_url, config.collector_token)


def outbox_of(config: Events, folder: Path) -> Outbox:
    # `upload_interval` is the longest that an event may wait, including its time in the queue.
    wait_seconds = duration_seconds(config.upload_interval) - 2 * GATHER_SECONDS
    limits = Limits(
        wal_bytes_max=config.wal_max_bytes,
        queue_capacity=config.queue_capacity,
        batch_size=config.batch_size,
        upload_seconds=max(GATHER_SECONDS, wait_seconds),
    )
    return Outbox(folder, collector_of(config), limits, sender="proxy")

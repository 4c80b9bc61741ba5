"""How much an outbox holds, and how often it sends."""

from typing import NamedTuple


class Limits(NamedTuple):
    wal_bytes_max: int = 2**30
    queue_capacity: int = 10_000
    batch_size: int = 1_000
    # The wait between uploads while all is well.
    upload_seconds: float = 0.2
    # The waits after the first failed upload, the second and so on. The last one repeats.
    back_off_seconds: tuple[float, ...] = (5, 15, 60, 300)

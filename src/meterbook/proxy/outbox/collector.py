"""Sends events to the collector, and keeps those that it rejects."""

from collections.abc import Sequence
from contextlib import closing
from datetime import datetime
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import msgspec
from filelock import FileLock
from msgspec import Raw, Struct

from meterbook.core.errors import Unavailable
from meterbook.core.events.batch import Receipt
from meterbook.core.system.syncing import sync_folder
from meterbook.core.text import describe
from meterbook.core.times import now_ms, to_datetime
from meterbook.proxy.outbox.wal import DEAD_LETTERS

_TIMEOUT_SECONDS = 30
_ANSWER_BYTES_MAX = 8 * 2**20
_REPLAY_BATCH_SIZE = 100


class Collector(NamedTuple):
    url: str
    token: str


class DeadLetter(Struct):
    dead_at: datetime
    reason: str
    event_json: Raw


def deliver(collector: Collector, events: Sequence[bytes], folder: Path) -> int:
    """Return how many were rejected, and are now in the folder's file of dead letters.

    Raises Unavailable if the same events must be sent again. That includes a wrong token.
    """
    rejected = _send(collector, events)
    if rejected:
        with FileLock(folder / "dead_letter.lock"), (folder / DEAD_LETTERS).open("a+b") as file:
            file.seek(max(0, file.tell() - 1))
            after_a_torn_line = b"" if file.read(1) in (b"", b"\n") else b"\n"
            file.write(after_a_torn_line + msgspec.json.Encoder().encode_lines(rejected))
            file.flush()
            sync_folder(folder, folder / DEAD_LETTERS)
    return len(rejected)


def replay_dead_letters(collector: Collector, folder: Path) -> tuple[int, int]:
    """Send them again, beside a running proxy if need be. Return how many were taken, and not."""
    taken = rejected = 0
    aside = folder / "dead_letter.replaying.jsonl"
    with FileLock(folder / "replay.lock"):
        with FileLock(folder / "dead_letter.lock"), aside.open("ab") as gathered:
            # A replay that was interrupted has left its file, and this one goes on with it.
            if (folder / DEAD_LETTERS).exists():
                with (folder / DEAD_LETTERS).open("rb") as file:
                    gathered.writelines(chain([b"\n"], file))
                gathered.flush()
                sync_folder(folder, aside)
                (folder / DEAD_LETTERS).unlink()
        with aside.open("rb") as file:
            events = filter(None, map(_event_in, file))
            while batch := list(islice(events, _REPLAY_BATCH_SIZE)):
                again = deliver(collector, batch, folder)
                taken, rejected = taken + len(batch) - again, rejected + again
        aside.unlink()
    return taken, rejected


def _event_in(line: bytes) -> bytes | None:
    try:
        return bytes(msgspec.json.decode(line, type=DeadLetter).event_json)
    except (ValueError, msgspec.DecodeError):
        return None


def _send(collector: Collector, events: Sequence[bytes]) -> list[DeadLetter]:
    status, answer = _post(collector, b'{"events":[%b]}' % b",".join(events))
    if status in (400, 413) and len(events) > 1:
        middle = len(events) // 2
        return _send(collector, events[:middle]) + _send(collector, events[middle:])
    if status in (400, 413):
        reasons = {0: f"the collector answered {status}"}
    elif status == 200:
        reasons = _rejections(answer, len(events))
    else:
        hint = "; check collector_token" if status in (401, 403) else ""
        raise Unavailable(f"the collector answered {status}{hint}")
    at = to_datetime(now_ms())
    return [DeadLetter(at, reason, Raw(events[index])) for index, reason in reasons.items()]


def _rejections(answer: bytes, count: int) -> dict[int, str]:
    try:
        receipt = msgspec.json.decode(answer, type=Receipt)
    except (ValueError, msgspec.DecodeError):
        receipt = Receipt()
    if receipt.accepted + receipt.duplicated + receipt.rejected != count:
        raise Unavailable("the answer was not a collector's receipt; check collector_url")
    reasons = {error.index: error.message for error in receipt.errors if 0 <= error.index < count}
    if len(reasons) < receipt.rejected:
        return dict.fromkeys(range(count), "the collector rejected some of this event's batch")
    return reasons


def _post(collector: Collector, body: bytes) -> tuple[int, bytes]:
    url = urlsplit(collector.url)
    kind = HTTPSConnection if url.scheme == "https" else HTTPConnection
    headers = {"Authorization": f"Bearer {collector.token}", "Content-Type": "application/json"}
    try:
        with closing(kind(url.netloc, timeout=_TIMEOUT_SECONDS)) as connection:
            connection.request(
                "POST", f"{url.path.rstrip('/')}/v1/usage-events:batch", body, headers
            )
            with connection.getresponse() as response:
                return response.status, response.read(_ANSWER_BYTES_MAX)
    except (OSError, HTTPException) as error:
        raise Unavailable(f"the collector cannot be reached: {describe(error)}") from None
    except ValueError:
        raise Unavailable("collector_token cannot be sent in a header") from None

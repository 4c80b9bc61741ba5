"""The books as the collector of an outbox on the same machine, such as CLIProxyAPI's."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec
from msgspec import Struct

from meterbook.core.errors import BadInput, Unavailable
from meterbook.core.events.batch import Rejection
from meterbook.core.scope import SERVICE
from meterbook.core.text import describe
from meterbook.core.times import now_ms, parse_time, to_datetime
from meterbook.ingest.collector.dead_letters import DeadLetter, ReplayRequest
from meterbook.ingest.collector.ingest import ingest
from meterbook.storage.database import Database
from meterbook.transport.outbox import dead_letters
from meterbook.transport.outbox.collector import BatchRefused


class _Identity(Struct):
    """The fields that name a rejected event. Its other fields may be anything."""

    org_id: str = ""
    event_id: str = ""
    revision: int = 0
    event_time: int | str = ""


def store_locally(db: Database, events: Sequence[bytes]) -> list[Rejection]:
    """With `db` bound, this is a `Collector`."""
    try:
        return ingest(db, SERVICE, events, now_ms()).errors
    except Unavailable:
        raise
    except Exception as error:
        # An event that makes ingest fail must not hold up all the events behind it.
        raise BatchRefused(describe(error)) from error


def list_rejected(folder: Path, org_id: str | None) -> Iterator[DeadLetter]:
    """An outbox's dead letters, in the same form as the dead letters in the books."""
    for letter in dead_letters.read_dead_letters(folder):
        event, event_time = _identity_of(letter), letter.dead_at
        with suppress(BadInput):
            event_time = to_datetime(parse_time("event_time", event.event_time))
        if org_id in (None, event.org_id):
            yield DeadLetter(
                org_id=event.org_id,
                event_id=event.event_id,
                revision=event.revision,
                event_time=event_time,
                collector_time=letter.dead_at,
                failures=1,
                error_code="REJECTED",
                error_message=letter.reason,
            )


def replay_rejected(db: Database, folder: Path, request: ReplayRequest) -> dead_letters.Replayed:
    def is_chosen(letter: dead_letters.DeadLetter) -> bool:
        event = _identity_of(letter)
        return request.org_id in (None, event.org_id) and request.event_id in (None, event.event_id)

    return dead_letters.replay_dead_letters(partial(store_locally, db), folder, is_chosen)


def _identity_of(letter: dead_letters.DeadLetter) -> _Identity:
    try:
        return msgspec.json.decode(letter.event_json, type=_Identity)
    except (ValueError, msgspec.DecodeError):
        return _Identity()

"""The events that a collector rejected. They stay in the outbox's folder until a replay."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import msgspec
from filelock import FileLock
from msgspec import Raw, Struct

from meterbook.core.events.batch import Rejection
from meterbook.core.system.disk import sync_folder
from meterbook.core.times import now_ms, to_datetime
from meterbook.transport.outbox.collector import Collector, send

DEAD_LETTERS = "dead_letter.jsonl"
_REPLAYING = "dead_letter.replaying.jsonl"
_LOCK = "dead_letter.lock"
_REPLAY_BATCH_SIZE = 100


class DeadLetter(Struct):
    dead_at: datetime
    reason: str
    event_json: Raw


class Replayed(NamedTuple):
    taken: int
    rejected: int


def keep_dead_letters(folder: Path, events: Sequence[bytes], rejections: list[Rejection]) -> None:
    now = to_datetime(now_ms())
    _append(folder, [DeadLetter(now, r.message, Raw(events[r.index])) for r in rejections])


def read_dead_letters(folder: Path) -> Iterator[DeadLetter]:
    """Oldest first, including those of a replay that was interrupted."""
    return chain(_read(folder / _REPLAYING), _read(folder / DEAD_LETTERS))


def replay_dead_letters(
    collector: Collector, folder: Path, is_chosen: Callable[[DeadLetter], bool] = lambda _: True
) -> Replayed:
    """Send the chosen dead letters again. This is safe while the folder's outbox runs."""
    taken = rejected = 0
    if not any(map(is_chosen, read_dead_letters(folder))):
        return Replayed(taken, rejected)
    with FileLock(folder / "replay.lock"):
        _move_aside(folder)
        letters = _read(folder / _REPLAYING)
        while batch := list(islice(letters, _REPLAY_BATCH_SIZE)):
            _append(folder, [letter for letter in batch if not is_chosen(letter)])
            events = [bytes(letter.event_json) for letter in batch if is_chosen(letter)]
            rejections = send(collector, events) if events else []
            keep_dead_letters(folder, events, rejections)
            taken, rejected = taken + len(events) - len(rejections), rejected + len(rejections)
        (folder / _REPLAYING).unlink()
    return Replayed(taken, rejected)


def _move_aside(folder: Path) -> None:
    """If an interrupted replay left its file, add to that file, so that this one finishes both."""
    with FileLock(folder / _LOCK), (folder / _REPLAYING).open("ab") as aside:
        if (folder / DEAD_LETTERS).exists():
            with (folder / DEAD_LETTERS).open("rb") as file:
                aside.writelines(chain([b"\n"], file))
            aside.flush()
            sync_folder(folder, folder / _REPLAYING)
            (folder / DEAD_LETTERS).unlink()


def _append(folder: Path, letters: list[DeadLetter]) -> None:
    if not letters:
        return
    with FileLock(folder / _LOCK), (folder / DEAD_LETTERS).open("a+b") as file:
        file.seek(max(0, file.tell() - 1))
        end_of_torn_line = b"" if file.read(1) in (b"", b"\n") else b"\n"
        file.write(end_of_torn_line + msgspec.json.Encoder().encode_lines(letters))
        file.flush()
        sync_folder(folder, folder / DEAD_LETTERS)


def _read(path: Path) -> Iterator[DeadLetter]:
    """A torn line is skipped. The write that tore it failed, so its event was sent again."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        for line in file:
            with suppress(ValueError, msgspec.DecodeError):
                yield msgspec.json.decode(line, type=DeadLetter)

"""Remembers which logs were imported into the books here, and reads what is new in them."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout
from msgspec import Struct
from msgspec.structs import replace

from meterbook.core.errors import MeterbookError
from meterbook.core.system.settings import Settings
from meterbook.core.times import LAST_MS, now_ms
from meterbook.ingest.sources.coding_tools.scan_state import ScanState
from meterbook.ingest.sources.coding_tools.scanning import Scan
from meterbook.ingest.sources.coding_tools.tools import Place
from meterbook.ingest.sources.fields import derived_id
from meterbook.ingest.sources.records import Note
from meterbook.storage.database import Database
from meterbook.storage.installation import read_installation
from meterbook.storage.log.scan import Range

ALL_TIME = (0, LAST_MS)
FOLDER = "imports"
_WAIT_SECONDS = 2


class Terms(Struct, frozen=True):
    """What an import of logs was told. Calls that are read later belong to the same import."""

    import_id: str
    org_id: str
    within: Range
    fixed: tuple[tuple[str, str | bool | None], ...]


class _Followed(Struct):
    tool: str
    path: bytes
    terms: Terms


def read_new_logs(db: Database, settings: Settings, note: Note) -> int:
    """Book what is new in the logs that were imported before, and return how many calls that was.

    It never fails for the logs' sake: it gives `note` the cause, and the books stay as they are.
    """
    folder, added = settings.folder / FOLDER, 0
    with db.read() as tx:
        books_id = read_installation(tx).books_id
    for terms, places in _followed(folder, books_id).items():
        try:
            path = state_path(folder, books_id, terms.org_id, terms.within)
            with FileLock(f"{path}.lock", timeout=_WAIT_SECONDS):
                state = ScanState(path)
                present = [place for place in places if place.path.exists()]
                if state.within == terms.within and Scan(present, state, lambda _: None).logs:
                    # This is most of the program, which a report with nothing new can do without.
                    from meterbook.ops.importing.destinations import Books
                    from meterbook.ops.importing.logs import load_more

                    added += load_more(Books(db, now_ms), terms, present, state, note)
        except Timeout:
            note("An import is under way, so the latest calls may be missing.")
        except (MeterbookError, OSError) as error:
            note(f"The latest calls may be missing, since the logs could not be read: {error}")
    return added


def state_path(folder: Path, destination_name: str, org_id: str, within: Range) -> Path:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    name = derived_id("logs", 1, destination_name, org_id)
    return folder / f"{name}{'' if within == ALL_TIME else '-range'}.state"


def follow(folder: Path, books_id: str, places: Sequence[Place], terms: Terms, adds: bool) -> None:
    """An import that `adds` nothing leaves a place to the earlier one with the same terms."""
    path = _list_path(folder, books_id)
    with FileLock(f"{path}.lock"):
        listed = {(each.tool, each.path): each for each in _read(path)}
        before = dict(listed)
        for place in places:
            key = place.tool, os.fsencode(place.path.absolute())
            old = listed[key].terms if key in listed else None
            if adds or not old or replace(old, import_id=terms.import_id) != terms:
                listed[key] = _Followed(*key, terms)
        if listed != before:
            written = path.with_suffix(".new")
            written.write_bytes(msgspec.msgpack.encode(list(listed.values())))
            written.replace(path)


def _followed(folder: Path, books_id: str) -> dict[Terms, list[Place]]:
    found: dict[Terms, list[Place]] = {}
    for each in _read(_list_path(folder, books_id)):
        found.setdefault(each.terms, []).append(Place(each.tool, Path(os.fsdecode(each.path))))
    return found


def _list_path(folder: Path, books_id: str) -> Path:
    return folder / f"{derived_id('followed', books_id)}.list"


def _read(path: Path) -> list[_Followed]:
    with suppress(FileNotFoundError, msgspec.DecodeError):
        return msgspec.msgpack.decode(path.read_bytes(), type=list[_Followed])
    return []

"""What a backup holds. It is written last, so a folder without one is not a backup."""

from datetime import datetime
from pathlib import Path

import msgspec
from msgspec import Struct

from meterbook.core.errors import BadInput
from meterbook.core.system.disk import sync_folder
from meterbook.storage.files import checksum_of, is_intact
from meterbook.storage.places import Folder, Place

BOOKS_FILE = "meterbook.db"
SEGMENT_FOLDER = "segments"
MANIFEST_FILE = "manifest.json"
_FORMAT_VERSION = 1


class Manifest(Struct):
    format_version: int
    created_at: datetime
    books_id: str
    event_seq: int
    sha256: dict[str, str]


def write_manifest(folder: Path, created_at: datetime, books_id: str, event_seq: int) -> None:
    paths = [folder / BOOKS_FILE, *sorted((folder / SEGMENT_FOLDER).iterdir())]
    sums = {path.relative_to(folder).as_posix(): checksum_of(path) for path in paths}
    text = msgspec.json.encode(Manifest(_FORMAT_VERSION, created_at, books_id, event_seq, sums))
    (folder / MANIFEST_FILE).write_bytes(msgspec.json.format(text))
    sync_folder(folder / SEGMENT_FOLDER, *paths[1:])
    sync_folder(folder, folder / MANIFEST_FILE, paths[0])


def read_manifest(folder: Place) -> Manifest:
    try:
        manifest = msgspec.json.decode(folder.read(MANIFEST_FILE) or b"", type=Manifest)
    except (ValueError, msgspec.DecodeError):
        raise BadInput(f"{folder}: is not a backup, or its {MANIFEST_FILE} is damaged") from None
    if manifest.format_version > _FORMAT_VERSION:
        raise BadInput(f"{folder}: was made by a newer Meterbook; upgrade this one")
    return manifest


def check_backup(folder: Path) -> Manifest:
    manifest = read_manifest(Folder(folder))
    for name in sorted({BOOKS_FILE, *manifest.sha256}):
        if not is_intact(folder / name, manifest.sha256.get(name, "")):
            raise BadInput(f"{folder}: {name} is missing or damaged")
    return manifest

"""Makes files outlive a power cut."""

import os
from pathlib import Path


def sync_folder(folder: Path, *files: Path) -> None:
    """Sync some files, and then their folder. A new file can be lost until its folder is synced."""
    for path in (*files, folder) if os.name == "posix" else files:
        descriptor = os.open(path, os.O_RDONLY if path is folder else os.O_RDWR)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)

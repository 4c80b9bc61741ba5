"""A program that was written against a release keeps working."""

import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

from meterbook.storage import migrations
from tests.releases.installing import RELEASES

pytestmark = pytest.mark.parametrize("release", RELEASES, indirect=True)


@cache
def surface(python):
    script = Path(__file__).with_name("surface.py")
    return set(subprocess.check_output([python, "-P", script], text=True).splitlines())


def test_every_released_flag_setting_route_parameter_and_field_is_still_offered(release):
    old, new = surface(release / ".venv/bin/python"), surface(sys.executable)
    required = {item for item in old | new if item.startswith("required ")}

    assert {
        "meterbook import --format keeper",
        "GET /v1/stats/overview ?grain = hour",
        "GET /v1/stats/events 200 application/json items executions ttft_ms",
        "Settings backup_every",
        "Config events wal_dir",
    } <= old
    # A statement's `by` has become free text, for tags. Its own tests use these values.
    widened = ("GET /v1/statement ?by = ", "meterbook statement --by ")
    assert [item for item in sorted(old - new - required) if not item.startswith(widened)] == []
    # Nothing that was released may ask for more than it did.
    added = (item.removeprefix("required ") for item in required - old)
    assert [item for item in added if item.rpartition(" ")[0] in old] == []


def test_no_released_migration_has_been_edited(release):
    released = {path.name: path.read_bytes() for path in release.glob("src/**/versions/v*.py")}
    folder = Path(migrations.__file__).with_name("versions")

    assert released
    assert {name: (folder / name).read_bytes() for name in released} == released

"""What the first release stored opens whole, through every migration."""

import json
import shutil
import signal
import subprocess
from contextlib import closing
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import pytest

from meterbook.storage import migrations
from tests.releases import stored as old
from tests.releases.installing import RELEASES
from tests.support.harness import Caller, pick
from tests.support.processes import Process, environment, wait_until
from tests.support.upstream import RunningProxy, Upstream, config_for
from tests.system.test_kills import crashing


def assert_holds(new, was, path="answers"):
    """A later version may add to an answer, but may change nothing that was there."""
    if path.endswith(".terms"):  # these are the dashboard's own, so only their amounts must hold
        amounts = [sorted(Decimal(term["micros"]) for term in each) for each in (new, was)]
        assert amounts[0] == amounts[1]
    elif isinstance(was, dict):
        for name, value in was.items():
            assert_holds(new[name], value, f"{path}.{name}")
    elif isinstance(was, list):
        assert len(new) == len(was), path
        for place, value in enumerate(was):
            assert_holds(new[place], value, f"{path}[{place}]")
    else:
        assert new == was, path


def kill_the_upgrade(release, settings, folder):
    """Each kill leaves the books as they were, so even the release can still open them."""
    for point in (
        "alembic.op:add_column",
        "meterbook.storage.migrations.raw_events_0003:_convert_batches",
        "meterbook.ops.upgrading.upgrade:_relabel",
    ):
        killed = Process(folder / point, ["verify"], environment(settings), crashing(point, 1))
        assert killed.process.wait(120) == -signal.SIGKILL
        assert "Upgrading the books from schema" in killed.output()
    subprocess.run(
        [release / ".venv/bin/meterbook", "verify"], env=environment(settings), check=True
    )


def upgrade_without_a_file(settings, cli, folder):
    """An archived file that is missing holds nothing up. It is converted once it is back."""
    file = min((settings.folder / "segments").glob("raw-*"))
    away = file.rename(folder / file.name)
    assert f"{file.name} is missing" in cli("verify").out
    away.rename(file)
    point = "meterbook.ops.upgrading.first_release:write_file"
    killed = Process(folder / point, ["verify"], environment(settings), crashing(point, 1))
    assert killed.process.wait(120) == -signal.SIGKILL


@pytest.mark.from_nothing
@pytest.mark.parametrize("release", RELEASES[:1], indirect=True)
def test_what_a_release_stored_opens_whole(release, settings, serve, cli, tmp_path):
    month = f"{datetime.now(UTC):%Y-%m}"
    with closing(Upstream()) as upstream:
        stored = old.write_with(release, settings, upstream, tmp_path, month)
    kill_the_upgrade(release, settings, tmp_path)
    upgrade_without_a_file(settings, cli, tmp_path)

    server = serve("--roles", "collector,query")
    assert_holds(old.answers_of(server, month, basis="booked"), stored.answers)
    for new, was in zip(old.exports_of(server), stored.exports, strict=True):
        assert len(was) > 5
        assert [line[: len(start)] for line, start in zip(new, was, strict=True)] == was
    assert stored.metrics <= old.metrics_of(server)
    ana = Caller(server.client, stored.user_token)
    assert (ana.amount(), server.amount(project="over")) == (2_100 + 3_000 + 1_000_000, 1_000_600)

    # Whatever is sent or imported again is a duplicate.
    receipt = server.collect(*old.ARCHIVED, *old.RECENT, *old.WAITING)
    assert pick(receipt, "accepted duplicated") == (0, 11)
    assert "0 added, 1 already there" in cli(*old.IMPORTS[0]).out
    sums = tmp_path / "sums.csv"
    sums.write_text("event_time,model,request_count,input_tokens\n2026-04-01,m,9,5\n")
    assert "an earlier version imported a table of these days" in cli("import", sums).err
    # The release left compaction out. Reading the log again brings it, as a pass of its own.
    assert "2 added" in cli(*old.IMPORTS[1]).out
    assert server.totals(project="shop")["input_tokens"] == 50 + 2 * 10
    shutil.rmtree(settings.folder / "imports")
    assert "0 added, 3 already there" in cli(*old.IMPORTS[1]).out
    assert pick(server.diagnostics(), "pending_events conflicts") == (0, 0)
    assert ana.amount() == 4_100 + 3_000 + 1_000_000 + 1_000

    before = server.amount()
    (tmp_path / "proxy.yaml").write_text(json.dumps(config_for(upstream, server.url)))
    with closing(RunningProxy(tmp_path / "new", tmp_path / "proxy.yaml", environment(settings))):
        wait_until(lambda: server.diagnostics()["pending_events"])
    assert cli("archive", "--before", "2026-06-01").code == cli(*old.IMPORTS[0]).code == 0
    verified = cli("verify")
    assert (server.amount() - before, verified.code) == (400, 0), verified.out + verified.err

    restored = ("--data", tmp_path / "restored", "--database", f"sqlite:///{tmp_path}/restored.db")
    assert cli("restore", "backup", *restored).code == 0
    assert_holds(old.answers_of(serve(*restored), month, basis="booked"), stored.answers)


@pytest.mark.parametrize("release", RELEASES, indirect=True)
def test_no_released_migration_has_been_edited(release):
    released = {path.name: path.read_bytes() for path in release.glob("src/**/versions/v*.py")}
    folder = Path(migrations.__file__).with_name("versions")

    assert released
    assert {name: (folder / name).read_bytes() for name in released} == released

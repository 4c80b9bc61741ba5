import subprocess
import sys

from meterbook.core.system.settings import Settings
from meterbook.server.processes import supervisor
from meterbook.server.processes.supervisor import Supervisor, WorkerOrders
from tests.support.processes import wait_until


def test_a_child_that_never_starts_is_killed_but_only_after_its_time_to_load(monkeypatch, tmp_path):
    checks, killed_after = [], []

    class Silent(subprocess.Popen):
        def __init__(self, _, **options):
            super().__init__([sys.executable, "-c", "import sys; sys.stdin.read()"], **options)

        def poll(self):
            checks.append(1)
            return super().poll()

        def kill(self):
            killed_after.append(len(checks))
            super().kill()

    monkeypatch.setattr(subprocess, "Popen", Silent)
    # With no pause, each turn of the loop is one check and one poll.
    monkeypatch.setattr(supervisor, "_CHECK_SECONDS", 0)
    monkeypatch.setattr(supervisor, "_RESTART_SECONDS", 60)

    with Supervisor("silent", "none", WorkerOrders("", Settings(data=str(tmp_path)))):
        wait_until(lambda: killed_after)

    assert killed_after[0] == supervisor._CHECKS_TO_START + supervisor._SILENT_CHECKS_MAX

"""The real command, in processes of its own."""

import json
import os
import re
import subprocess
import sys
import time

import httpx2

from tests.support import fork_server
from tests.support.harness import SERVICE_TOKEN, Caller

COMMAND = [sys.executable, "-m", "meterbook"]


def environment(settings, **more):
    given = {"METERBOOK_DATA": settings.data, "METERBOOK_DATABASE": settings.database or ""}
    given["METERBOOK_CATALOGUE_URL"] = settings.catalogue_url
    given["METERBOOK_CLICKHOUSE"] = settings.clickhouse or ""
    given["METERBOOK_CLICKHOUSE_CLUSTER"] = settings.clickhouse_cluster or ""
    return os.environ | given | {"SERVICE_TOKEN": SERVICE_TOKEN, "TZ": "UTC"} | more


def wait_until(condition, seconds=60, every=0.02):
    """It asks less often as it waits, because asking takes CPU from what it waits for."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(every)
        every = max(every, min(1.5 * every, 0.15))
    return result


def wait_out_the_turn(of_seconds):
    """If an hour or a day in UTC ends within a minute, wait until the next is 10 seconds old."""
    left = -(time.time() - 10) % of_seconds
    time.sleep(left if left < 70 else 0)


def is_alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return state.stdout.strip()[:1] not in ("", "Z")


class Process:
    """A command that serves. What it prints goes to files in `folder`.

    It is forked from a process that has done its imports, unless it must be `cold`.
    """

    def __init__(self, folder, arguments, env, command=COMMAND, cold=False):
        folder.mkdir(parents=True)
        self._out, self._log = folder / "out", folder / "log"
        with self._out.open("w") as out, self._log.open("w") as log:
            self.process = (subprocess.Popen if cold else fork_server.start)(
                [*command, *arguments], stdout=out, stderr=log, env=env, cwd=folder
            )

    def printed(self, pattern):
        def found():
            match = re.search(pattern, self._out.read_text())
            assert match or self.process.poll() is None, self._log.read_text()
            return match

        return wait_until(found)[1]

    def stdout(self):
        return self._out.read_text()

    def output(self):
        return self._out.read_text() + self._log.read_text()

    def logs(self):
        return [json.loads(line) for line in self._log.read_text().splitlines()]

    def stop(self):
        self.process.terminate()
        return self.process.wait(60)

    def kill(self):
        self.process.kill()
        self.process.wait(60)


class Server(Process, Caller):
    def __init__(self, folder, arguments, env, command=COMMAND, cold=False):
        Process.__init__(self, folder, arguments, env, command, cold)
        self.client = None

    def ready(self):
        self.url = self.printed(r"Meterbook is listening on (\S+)\n")
        Caller.__init__(self, httpx2.Client(base_url=self.url, timeout=60), SERVICE_TOKEN)
        return self

    def child_pid(self, name="projector"):
        return [line["pid"] for line in self.logs() if "pid" in line and line["child"] == name][-1]

    def catch_up(self, **patience):
        def is_caught_up():
            state = self.diagnostics()
            return not state["pending_events"] and not any(c["lag"] for c in state["checkpoints"])

        wait_until(is_caught_up, **patience)

    def close(self):
        if self.client:
            self.client.close()
        self.stop()

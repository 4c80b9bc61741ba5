import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from meterbook.core.errors import Unavailable
from meterbook.storage.log.head import lock_head, read_head
from tests.support.processes import wait_until

pytestmark = pytest.mark.parametrize("engine", ["postgresql"])

# Holds the log's lock, and computes until a line comes on its standard input.
WRITER = """
import select, sys, time
from meterbook.storage.database import Database
from meterbook.storage.log.head import lock_head

with Database(sys.argv[1], None).write() as tx:
    lock_head(tx)
    print(flush=True)
    while not select.select([sys.stdin], [], [], 0)[0]:
        sum(range(100_000))
        time.sleep(0.01)
"""
HEARTBEATS = """SELECT pid FROM pg_stat_activity
    WHERE datname = current_database() AND right(application_name, 6) = ' alive'"""


@pytest.mark.parametrize("is_frozen", [False, True])
def test_a_writer_that_others_wait_for_is_ended_only_if_it_has_frozen(books, settings, is_frozen):
    def take_the_lock():
        with books.db.write() as tx:
            lock_head(tx)

    def locks_taken():
        with books.db.read() as tx:
            return read_head(tx).lock_count

    before = locks_taken()
    command = [sys.executable, "-c", WRITER, settings.database]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, **pipes) as writer, ThreadPoolExecutor() as pool:
        writer.stdout.readline()
        wait_until(lambda: books.sql(HEARTBEATS), every=0.1)
        if is_frozen:
            os.kill(writer.pid, signal.SIGSTOP)
        failure = pool.submit(take_the_lock).exception()
        os.kill(writer.pid, signal.SIGCONT)
        writer.communicate(b"\n")

    assert isinstance(failure, Unavailable)
    assert (writer.returncode, locks_taken() - before) == ((1, 0) if is_frozen else (0, 1))

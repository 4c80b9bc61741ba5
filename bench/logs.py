"""The time and memory that importing coding tools' logs takes, and then importing them again."""

import json
import os
import random
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from bench.node import peak_mib
from tests.ingest.sources.coding_tools import item, reply, session, totals, write
from tests.support.processes import COMMAND

CALLS_PER_FILE = 200


def write_session(home: Path, number: int, rng: random.Random) -> Path:
    """Claude Code's and Codex's in turn, with about 10 kB of text for each call."""
    lines = session(f"s{number}") if number % 2 else []
    for call in range(1, CALLS_PER_FILE + 1):
        text, name = "word " * rng.randrange(4_000), f"{number}-{call}"
        if number % 2:
            counts = totals(1_000 * call, 100 * call, call)
            lines += [item("response_item", call, content=text), counts, counts]
        else:
            lines.append({"type": "user", "message": {"content": text}})
            lines += [reply(output, name, name, call) for output in (1, 100)]
    folder = ".codex/sessions" if number % 2 else ".claude/projects/shop"
    return write(home / folder / f"{number}.jsonl", *lines)


def measure(size_wanted: int) -> tuple[int, list[float], float]:
    """The calls in that many bytes of logs, the seconds of each of two runs, and the peak MiB."""
    seconds, peak = [], 0.0
    with tempfile.TemporaryDirectory(prefix="meterbook-bench-") as home:
        rng, size, files = random.Random(1), 0, 0
        while size < size_wanted:
            size, files = size + write_session(Path(home), files, rng).stat().st_size, files + 1
        env = {"PATH": os.environ["PATH"], "HOME": home, "METERBOOK_DATA": f"{home}/data"}
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        for _ in range(2):
            started = time.perf_counter()
            importing = subprocess.Popen([*COMMAND, "import"], env=env, **quiet)
            # The kernel's own figure at exit would include this process's memory.
            while importing.poll() is None:
                with suppress(FileNotFoundError, TypeError):  # it has just ended
                    peak = max(peak, peak_mib(importing.pid))
                time.sleep(0.02)
            seconds.append(time.perf_counter() - started)
        report = [*COMMAND, "report", "--start", "2026-03-01", "--end", "2026-03-03", "--json"]
        booked = json.loads(subprocess.check_output(report, env=env))["totals"]
    calls = files * CALLS_PER_FILE
    if (booked["requests"], booked["output_tokens"]) != (calls, 100 * calls):
        raise SystemExit("the books are wrong")
    return calls, seconds, peak

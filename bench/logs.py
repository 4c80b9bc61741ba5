"""The time and memory that importing coding tools' logs takes, and then staying current."""

import json
import os
import random
import subprocess
import tempfile
import time
from collections.abc import Iterator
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
            counts = totals((1_000 + number) * call, 100 * call, call)
            lines += [item("response_item", call, content=text), counts, counts]
        else:
            lines.append({"type": "user", "message": {"content": text}})
            lines += [reply(output, name, name, call) for output in (1, 100)]
    folder = ".codex/sessions" if number % 2 else ".claude/projects/shop"
    return write(home / folder / f"{number}.jsonl", *map(_compact, lines))


def _compact(line: object) -> str:
    """The tools write no spaces, and ccusage relies on that."""
    return json.dumps(line, separators=(",", ":")) + "\n"


def measure(size_wanted: int, runs: int, ccusage: str | None) -> Iterator[tuple[str, float, float]]:
    """What was run on that many bytes of logs, its seconds, and its peak MiB."""
    with tempfile.TemporaryDirectory(prefix="meterbook-bench-") as home:
        rng, size, files = random.Random(1), 0, 0
        while size < size_wanted:
            size, files = size + write_session(Path(home), files, rng).stat().st_size, files + 1
        calls = files * CALLS_PER_FILE
        for run in range(runs):
            env = {"PATH": os.environ["PATH"], "HOME": home, "METERBOOK_DATA": f"{home}/{run}"}
            for what in ("`meterbook import`", "The same again"):
                yield what, *_timed([*COMMAND, "import"], env)[1:]
            write(
                Path(home, ".claude/projects/shop/0.jsonl"),
                _compact(reply(100, str(run))),
                mode="a",
            )
            calls += 1
            report = [*COMMAND, "report", "--start", "2026-03-01", "--end", "2026-03-03", "--json"]
            printed, *figures = _timed(report, env)
            yield "`meterbook report` after one new call", *figures
            booked = json.loads(printed)["totals"]
            if (booked["requests"], booked["output_tokens"]) != (calls, 100 * calls):
                raise SystemExit("the books are wrong")
            if ccusage:
                printed, *figures = _timed([ccusage, "daily", "--json", "--offline"], env)
                if json.loads(printed)["totals"]["outputTokens"] != 100 * calls:
                    raise SystemExit("ccusage has counted other calls")
                yield "ccusage", *figures


def _timed(command: list[str], env: dict[str, str]) -> tuple[bytes, float, float]:
    with tempfile.TemporaryFile() as out:
        started, peak = time.perf_counter(), 0.0
        process = subprocess.Popen(command, env=env, stdout=out, stderr=subprocess.DEVNULL)
        # The kernel's own figure at exit would include this process's memory.
        while process.poll() is None:
            with suppress(OSError, TypeError):  # it has just ended
                peak = max(peak, peak_mib(process.pid))
            time.sleep(0.02)
        seconds = time.perf_counter() - started
        out.seek(0)
        return out.read(), seconds, peak

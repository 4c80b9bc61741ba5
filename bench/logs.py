"""The time and memory that importing coding tools' logs takes, and then importing them again."""

import argparse
import json
import os
import random
import resource
import subprocess
import tempfile
import time
from pathlib import Path

from tests.processes import COMMAND
from tests.sources.logs import item, reply, session, totals, write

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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=1_000)
    size_wanted = parser.parse_args().megabytes * 10**6

    with tempfile.TemporaryDirectory() as home:
        rng, size, files = random.Random(1), 0, 0
        while size < size_wanted:
            size, files = size + write_session(Path(home), files, rng).stat().st_size, files + 1
        env = {"PATH": os.environ["PATH"], "HOME": home, "METERBOOK_DATA": f"{home}/data"}
        for run in ("first", "second"):
            started = time.perf_counter()
            subprocess.run([*COMMAND, "import"], env=env, check=True, capture_output=True)
            print(f"{run} run: {time.perf_counter() - started:.1f} s")
        peak_mib = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1_024
        report = [*COMMAND, "report", "--start", "2026-03-01", "--end", "2026-03-03", "--json"]
        booked = json.loads(subprocess.check_output(report, env=env))["totals"]
    calls = files * CALLS_PER_FILE
    if (booked["requests"], booked["output_tokens"]) != (calls, 100 * calls):
        raise SystemExit("the books are wrong")
    print(f"{size / 10**6:,.0f} MB, {files:,} files, {calls:,} calls; peak {peak_mib:.0f} MiB")


if __name__ == "__main__":
    main()

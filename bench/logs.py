"""The time and memory that importing coding tools' logs takes, and then staying current."""

import json
import os
import random
import tempfile
from collections.abc import Iterator
from pathlib import Path

from bench.timing import Run, timed
from tests.ingest.sources.coding_tools import item, reply, session, totals, write
from tests.support.processes import COMMAND

CALLS_PER_FILE = 200


def write_session(home: Path, number: int, rng: random.Random) -> Path:
    """Claude Code's and Codex's in turn, over a month, with about 10 kB of text for each call."""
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
    hour = f"2026-03-{1 + number % 31:02}T{number % 24:02}"
    dated = (_compact(line).replace("2026-03-01T10", hour) for line in lines)
    return write(home / folder / f"{number}.jsonl", *dated)


def _compact(line: dict) -> str:
    """The tools write no spaces, and ccusage relies on that. The model is one that has a price."""
    model = "claude-sonnet-4-5" if "message" in line else "gpt-5"
    return json.dumps(line, separators=(",", ":")).replace('"m"', f'"{model}"') + "\n"


def measure(size_wanted: int, runs: int, ccusage: str | None) -> Iterator[dict[str, Run]]:
    """For each run, the commands that were run on that many bytes of logs."""
    with tempfile.TemporaryDirectory(prefix="meterbook-bench-") as home:
        rng, size, files = random.Random(1), 0, 0
        while size < size_wanted:
            size, files = size + write_session(Path(home), files, rng).stat().st_size, files + 1
        calls, log = files * CALLS_PER_FILE, Path(home, ".claude/projects/shop/0.jsonl")
        status = json.dumps({"session_id": "s1", "transcript_path": str(log)}).encode()
        for run in range(runs):
            env = {"PATH": os.environ["PATH"], "HOME": home, "METERBOOK_DATA": f"{home}/{run}"}
            ran = {what: timed([*COMMAND, "import"], env) for what in ("import", "again")}
            write(log, _compact(reply(100, f"msg-{run}", f"req-{run}")), mode="a")
            calls += 1
            report = [*COMMAND, "report", "--start", "2026-03-01", "--end", "2026-04-01"]
            ran["report"] = timed([*report, "--by", "day", "--json"], env)
            booked = json.loads(ran["report"].printed)["totals"]
            found = booked["requests"], booked["output_tokens"], booked["unpriced"]
            if found != (calls, 100 * calls, 0):
                raise SystemExit("the books are wrong")
            ran["help"] = timed([*COMMAND, "--help"], env)
            ran["statusline"] = timed([*COMMAND, "statusline"], env, status)
            if b"today $" not in ran["statusline"].printed:
                raise SystemExit("the status line has no figures")
            if ccusage:
                ran["ccusage"] = timed([ccusage, "daily", "--json", "--offline"], env)
                if json.loads(ran["ccusage"].printed)["totals"]["outputTokens"] != 100 * calls:
                    raise SystemExit("ccusage has counted other calls")
            yield ran

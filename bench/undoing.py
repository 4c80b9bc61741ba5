"""A table of a million rows: imported by the first release, and by this one, and undone."""

import json
import os
import subprocess
import tempfile
import time
from pathlib import Path
from random import Random

from bench.node import released
from tests.support.processes import COMMAND


def _timed(*command) -> tuple[float, float]:
    """Seconds, and the peak memory in MiB."""
    began, process = time.perf_counter(), subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = status
    if status:
        raise RuntimeError(f"{command} failed")
    return time.perf_counter() - began, usage.ru_maxrss / 1024


def measure(rows: int) -> dict[str, tuple[float, float]]:
    with tempfile.TemporaryDirectory() as name:
        folder, rng = Path(name), Random(1)
        with (table := folder / "calls.csv").open("w") as out:
            out.write("event_time,account,model,input_tokens,output_tokens\n")
            for n in range(rows):
                counts = f"{rng.randrange(9_000)},{rng.randrange(1, 900)}"
                out.write(f"{1_772_000_000 + 5 * n},a{rng.randrange(50)},gpt-4o,{counts}\n")
        data = ("--data", folder / "data")
        figures = {
            "The first release's import": _timed(
                *released(0), "import", table, "--data", folder / "old"
            ),
            "Import": _timed(*COMMAND, "import", table, *data),
        }
        listed = json.loads(subprocess.check_output([*COMMAND, "imports", "list", "--json", *data]))
        undo = ("imports", "undo", listed["items"][0]["id"], "--commit")
        return figures | {"Undo": _timed(*COMMAND, *undo, *data)}

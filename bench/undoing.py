"""A table of a million rows: imported by the first release, and by this one, and undone."""

import json
import os
import tempfile
from pathlib import Path
from random import Random

from bench.node import released
from bench.timing import Run, timed
from tests.support.processes import COMMAND


def measure(rows: int) -> dict[str, Run]:
    with tempfile.TemporaryDirectory(prefix="meterbook-bench-") as folder:
        rng, table = Random(1), f"{folder}/calls.csv"
        with Path(table).open("w") as out:
            out.write("event_time,account,model,input_tokens,output_tokens\n")
            for n in range(rows):
                counts = f"{rng.randrange(9_000)},{rng.randrange(1, 900)}"
                out.write(f"{1_772_000_000 + 5 * n},a{rng.randrange(50)},gpt-4o,{counts}\n")
        env = {"PATH": os.environ["PATH"], "HOME": folder, "METERBOOK_DATA": f"{folder}/data"}
        old = [*released(0), "import", table, "--data", f"{folder}/old"]
        ran = {"The first release's import": timed(old, env)}
        ran["Import"] = timed([*COMMAND, "import", table], env)
        (listed,) = json.loads(timed([*COMMAND, "imports", "list", "--json"], env).printed)["items"]
        return ran | {"Undo": timed([*COMMAND, "imports", "undo", listed["id"], "--commit"], env)}

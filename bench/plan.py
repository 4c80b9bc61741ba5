"""How large a benchmark is, and how often it is run."""

import os
import sys
from typing import NamedTuple

from tests.support.peers import why_not


class Plan(NamedTuple):
    scale: float
    runs: int

    def count(self, full: int) -> int:
        return max(1_000, int(full * self.scale))

    def seconds(self, full: float) -> float:
        return max(5, full * self.scale)


def peer(variable: str) -> str | None:
    """The path of another program, if it can be run."""
    if reason := why_not(variable):
        print(f"Left out: {reason}", file=sys.stderr)
        return None
    return os.environ[variable]

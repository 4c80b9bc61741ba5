"""Runs a command that kills itself with SIGKILL when a function has returned so many times.

python -m tests.support.crash MODULE:NAME TIMES COMMAND...
"""

import os
import signal
import sys
from functools import reduce, wraps
from importlib import import_module

from meterbook.cli.main import run


def arm(point, times):
    module, _, path = point.partition(":")
    *owners, name = path.split(".")
    owner = reduce(getattr, owners, import_module(module))
    original, left = getattr(owner, name), [times]

    @wraps(original)
    def fatal(*arguments, **options):
        result = original(*arguments, **options)
        left[0] -= 1
        if not left[0]:
            print(f"reached {point}", flush=True)
            os.kill(os.getpid(), signal.SIGKILL)
        return result

    setattr(owner, name, fatal)


if __name__ == "__main__":
    arm(sys.argv[1], int(sys.argv[2]))
    sys.exit(run(sys.argv[3:]))

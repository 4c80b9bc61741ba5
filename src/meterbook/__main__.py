import atexit
import gc
import os
import sys


def main() -> None:
    # Long commands make many short-lived rows and no cycles. A report would spend a third of its
    # time looking for cycles in the modules that it loads, at its start and again at its exit.
    gc.set_threshold(2_000_000 if sys.argv[1:2] in (["report"], ["quotas"]) else 50_000)
    atexit.register(gc.freeze)
    # NumPy would start a spinning thread on each core, for matrices that we never multiply.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Claude Code runs the status line after every message, and Typer alone takes longer than it.
    if sys.argv[1:2] == ["statusline"]:
        from meterbook.cli import statusline

        if (options := statusline.plain_options(sys.argv[2:])) is not None:
            statusline.print_line(**options)
            return
    from meterbook.cli.main import main as run_command

    run_command()


if __name__ == "__main__":
    main()

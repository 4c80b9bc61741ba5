"""The `meterbook` command."""

import io
import os
import sys
from copy import copy
from typing import Annotated

import typer

from meterbook.cli import (
    access,
    alerts,
    applying,
    bills,
    budgets,
    dead_letters,
    directory,
    exporting,
    fixed_costs,
    importing,
    imports,
    keys,
    leaving,
    ledger,
    maintenance,
    markups,
    prices,
    quotas,
    report,
    reviews,
    running,
    statements,
)
from meterbook.cli.options import group
from meterbook.core.errors import MeterbookError

app = group("What your LLM calls cost, who made them and how they went.")
app.command()(running.up)
app.command()(running.demo)
app.command()(running.serve)
app.command()(running.proxy)
app.command("import")(importing.import_)
app.command()(report.report)
app.command()(quotas.quotas)
app.command()(quotas.statusline)
app.command()(statements.statement)
app.command()(statements.close)
app.command()(bills.reconcile)
app.command()(exporting.export)
app.command()(applying.apply)
app.command()(leaving.offboard)
app.command()(leaving.erase)
app.command()(alerts.alerts)
app.command()(access.audit)
app.command()(maintenance.verify)
app.command()(maintenance.rebuild)
app.command()(maintenance.archive)
app.command()(maintenance.backup)
app.command()(maintenance.restore)
app.add_typer(imports.app, name="imports")
app.add_typer(bills.app, name="bills")
app.add_typer(prices.app, name="prices")
app.add_typer(markups.app, name="markups")
app.add_typer(ledger.app, name="ledger")
app.add_typer(directory.app, name="directory")
app.add_typer(keys.app, name="keys")
app.add_typer(budgets.app, name="budgets")
app.add_typer(fixed_costs.app, name="fixed-costs")
app.add_typer(budgets.holds, name="holds")
app.add_typer(alerts.app, name="channels")
app.add_typer(access.sign_ins, name="sign-ins")
app.add_typer(access.tokens, name="tokens")
app.add_typer(reviews.app, name="reviews")
app.add_typer(dead_letters.app, name="dead-letters")


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"meterbook {version('meterbook')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    pass


def _only_what_is_named(arguments: list[str]) -> typer.Typer:
    """Typer builds every command's options before it runs one, which takes longer than many do."""
    narrowed, name = copy(app), arguments[0] if arguments else ""
    narrowed.registered_groups = [each for each in app.registered_groups if each.name == name]
    narrowed.registered_commands = [
        each
        for each in app.registered_commands
        if each.callback and (each.name or each.callback.__name__) == name
    ]
    return narrowed if narrowed.registered_groups or narrowed.registered_commands else app


def run(arguments: list[str]) -> int:
    """Return the exit code. An error is one line on stderr."""
    try:
        command = _only_what_is_named(arguments)
        return int(command(arguments, prog_name="meterbook", standalone_mode=False) or 0)
    except typer.Abort:
        return 130
    except BrokenPipeError:
        # The reader has gone, as with `| head`. Leave Python nothing to flush into the pipe.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except MeterbookError as error:
        message, code = str(error), 1
    except OSError as error:
        message, code = ": ".join(map(str, filter(None, (error.filename, error.strerror)))), 1
    except typer.TyperException as error:
        message, code = error.format_message(), 2
        if message.startswith("Usage:"):
            print(message, file=sys.stderr)
            return code
    print(f"error: {' '.join(map(str.strip, message.splitlines()))}", file=sys.stderr)
    return code


def main() -> None:
    # Apprise and the clients of ClickHouse and S3 would send a secret for loopback to the proxy.
    spared = os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")
    if spared != "*" and {"http_proxy", "https_proxy", "all_proxy"} & {*map(str.lower, os.environ)}:
        os.environ["no_proxy"] = f"localhost,127.0.0.1,::1,{spared}".strip(",")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    sys.exit(run(sys.argv[1:]))

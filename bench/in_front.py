"""The tables for the proxy."""

import uvloop

from bench import budgets, bulk, earlier_proxy, proxy
from bench.gateways import GATEWAYS
from bench.plan import Plan, peer
from bench.table import AtLeast, AtMost, Table


def relays(plan: Plan) -> None:
    others = [name for name in GATEWAYS if peer(name.upper())]
    figures, peak = uvloop.run(proxy.measure(plan.runs, others))
    with Table("The proxy") as table:
        for (name, kind), rounds in figures.items():
            for (rate, added_ms), ours in zip(rounds, figures["Meterbook", kind], strict=True):
                table.row(f"{name}, {kind}", rate, "calls/s", None, f"adds {added_ms:.2f} ms")
                if name != "Meterbook":
                    target = AtLeast(0.6) if name == "Bare relay" else None
                    table.row(f"Against {name}, {kind}", ours[0] / rate, "times", target)
        table.row(f"Peak memory, with {proxy.OPEN_STREAMS} open streams", peak, "MiB")
        after_socket, after_file = uvloop.run(bulk.measure())
        table.row("Peak memory, after an hour's messages on a socket", after_socket, "MiB")
        table.row("Peak memory, after a batch's file of 1 GB", after_file, "MiB")


def admission(plan: Plan) -> None:
    with Table(f"The proxy, with {budgets.KEYS:,} keys and {budgets.BUDGETS:,} budgets") as table:
        for kept in uvloop.run(budgets.shares_kept(plan.runs)):
            table.row("Calls a second lost", 100 * (1 - kept), "%", AtMost(15))


def beside_the_release(plan: Plan) -> None:
    with Table("The proxy against the last release's") as table:
        for kind, rounds in uvloop.run(earlier_proxy.compared(plan.runs)).items():
            for ours, released in rounds:
                target = AtLeast(130 if kind.startswith(earlier_proxy.CAPPED) else 95)
                table.row(f"Plain calls on {kind}", 100 * ours.calls / released.calls, "%", target)
                for name, use in (("CPU", ours), ("The release's CPU", released)):
                    table.row(
                        f"{name} for a call on {kind}", 1e6 * use.cpu_seconds / use.calls, "µs"
                    )

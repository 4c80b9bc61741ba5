"""Measures Meterbook on this machine, and prints tables. All of it takes about three hours."""

import argparse

from bench import in_front, larger, one_machine
from bench.plan import Plan

PARTS = {
    "sqlite": one_machine.sqlite,
    "growth": one_machine.growth,
    "keeper": one_machine.beside_keeper,
    "logs": one_machine.coding_tools,
    "imports": one_machine.imports,
    "upgrade": one_machine.upgrades,
    "proxy": in_front.relays,
    "release": in_front.beside_the_release,
    "budgets": in_front.admission,
    "postgresql": larger.postgresql,
    "clickhouse": larger.in_clickhouse,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("--only", action="append", choices=PARTS, help="one part; repeatable")
    parser.add_argument("--scale", type=float, default=1, help="of sizes and times, such as 0.05")
    parser.add_argument("--runs", type=int, default=3, help="of each measurement")
    options = parser.parse_args()
    for part in options.only or PARTS:
        PARTS[part](Plan(options.scale, options.runs))

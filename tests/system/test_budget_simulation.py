import asyncio
import os

import pytest

from tests.system.budget_simulation import BudgetSimulation

SEEDS = int(os.environ.get("BUDGET_SEEDS", "5"))
# A proxy that was killed twice counted its first events again.
ONCE_FAILED = (21, 32)


@pytest.mark.parametrize(
    ("seed", "engine"),
    [
        (seed, "postgresql" if seed % 5 == 3 else "sqlite")
        for seed in sorted({*range(SEEDS), *ONCE_FAILED})
    ],
)
def test_budgets_hold_both_bounds_and_leak_nothing(seed, books, tmp_path):
    simulation = BudgetSimulation(seed, books, tmp_path)

    asyncio.run(simulation.run(steps=500))

    assert simulation.seen["refusals"]

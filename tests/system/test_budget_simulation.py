import asyncio
import os

import pytest

from meterbook.core.errors import Forbidden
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

    asyncio.run(simulation.run(steps=250))

    assert simulation.seen["refusals"]


@pytest.mark.parametrize("engine", ["sqlite"])
@pytest.mark.parametrize("policy", [None, b'{"version": "unreadable", "keys": {}}'])
def test_a_proxy_that_the_server_cannot_hear_leaves_it_its_allowance(books, tmp_path, policy):
    simulation = BudgetSimulation(1, books, tmp_path)
    refused, other = simulation.proxies

    class Refusing:
        async def policy(self, _):
            if policy is None:
                raise Forbidden("the server answered 401")
            return policy

    async def run():
        await simulation.rounds(4)
        await refused.follower.step(Refusing())
        for proxy in (refused, other):
            await simulation.begin(proxy, "ana")
        await simulation.take_verdicts()

    asyncio.run(run())
    for proxy in simulation.proxies:
        proxy.outbox.close()

    assert [len(proxy.under_way) for proxy in (refused, other)] == [0, 1]

import pytest

from tests.system.simulation import Simulation


@pytest.mark.parametrize(
    ("engine", "seed"), [("sqlite", 1_000), ("postgresql", 1_001), ("clickhouse", 1_000)]
)
def test_the_books_agree_with_the_model_whichever_commits_fail(open_with, seed):
    simulation = Simulation(seed, open_with)

    simulation.run()

    assert simulation.faults.keys() == {"before the commit", "after the commit"}

import pytest

from tests.protocols.fuzz import SEEDS


@pytest.mark.parametrize("target", SEEDS)
def test_the_fuzzers_checks_hold_for_its_seeds_and_for_each_cut_of_them(target):
    for seed in SEEDS[target]:
        for end in range(len(seed) + 1):
            target(seed[:end])

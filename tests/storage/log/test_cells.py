import numpy as np

from meterbook.storage.log.cells import Cells, add_up


def test_a_sum_past_64_bits_does_not_wrap_round():
    figures = {"charge_micros": np.array([2**62, 2**62, 1]), "last_used_ms": np.array([5, 7, 6])}

    summed = add_up(Cells(np.array([0, 0, 0]), np.array([3, 3, 1]), figures))

    assert summed.values_at.tolist() == [1, 3]
    assert {name: each.tolist() for name, each in summed.figures.items()} == {
        "charge_micros": [1, 2**63],
        "last_used_ms": [6, 7],
    }

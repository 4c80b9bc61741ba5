"""Random histories, played against the product and against the independent model."""

import random
from itertools import cycle, product

import pytest

from tests.system.history import History

# Two seeds run on both databases. Each of the others runs on one.
RUNS = [
    *product(["sqlite", "postgresql"], range(2)),
    *zip(cycle(["sqlite", "postgresql"]), range(2, 6)),
    ("clickhouse", 6),
    ("cluster", 7),
    ("pgbouncer", 8),
]


@pytest.mark.parametrize(("engine", "seed"), RUNS)
def test_the_books_agree_with_the_model(open_with, seed):
    history = History(random.Random(seed), open_with)

    for step in range(60):
        history.step()
        if step % 20 == 19:
            history.audit()

    assert history.books.breaches() == []
    assert history.books.totals()["requests"] > 20

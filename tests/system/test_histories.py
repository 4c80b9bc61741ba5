"""Random histories, played against the product and against the independent model."""

import random
from itertools import count

import pytest

from tests.system.history import History

RUNS = [*zip(["sqlite"] * 3 + ["postgresql", "pgbouncer", "clickhouse", "cluster"], count())]


@pytest.mark.parametrize(("engine", "seed"), RUNS)
def test_the_books_agree_with_the_model(open_with, seed):
    history = History(random.Random(seed), open_with)

    for step in range(60):
        history.step()
        if step % 20 == 19:
            history.audit()

    assert history.books.breaches() == []
    assert history.books.totals()["requests"] > 20

"""Random histories, played against the product and against the independent model."""

import random

import pytest

from tests.system.history import History


@pytest.mark.parametrize("seed", range(6))
def test_the_books_agree_with_the_model(open_with, seed):
    history = History(random.Random(seed), open_with)

    for step in range(60):
        history.step()
        if step % 20 == 19:
            history.audit()

    assert history.books.breaches() == []
    assert history.books.totals()["requests"] > 20

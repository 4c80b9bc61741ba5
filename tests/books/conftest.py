import pytest

from tests.support.harness import call


@pytest.fixture
def too_dear(books):
    """An event whose amount is past the limit, so that it fails until its price is mended."""
    books.price(model="dear", output="1000000")
    return lambda event_id, **fields: call(event_id, model="dear", output_tokens=10**10, **fields)

import os

import pytest


@pytest.fixture(params=os.environ.get("TEST_ENGINES", "sqlite postgresql clickhouse").split())
def engine(request):
    return request.param

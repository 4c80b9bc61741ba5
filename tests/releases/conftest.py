import pytest

from tests.releases.installing import installed


@pytest.fixture(scope="session")
def release(request):
    try:
        return installed(request.param)
    except LookupError as error:
        pytest.skip(str(error))

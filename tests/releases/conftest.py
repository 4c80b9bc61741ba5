import pytest

from tests.releases.installing import RELEASES, installed


@pytest.fixture(scope="session", params=RELEASES)
def release(request):
    try:
        return installed(request.param)
    except LookupError as error:
        pytest.skip(str(error))

from contextlib import ExitStack

import pytest

from tests.proxy.closed.site import Site


@pytest.fixture(scope="module")
def shared_site(tmp_path_factory, templates):
    with ExitStack() as stack:
        yield Site(stack, tmp_path_factory.mktemp("site"), templates)


@pytest.fixture
def site(shared_site):
    """A module's tests share it. Each has accounts of its own, and begins with an empty bill."""
    provider = shared_site.provider
    provider.served.clear()
    provider.touched.clear()
    provider.go_on.clear()
    provider.takes_first = False
    yield shared_site
    provider.go_on.set()
    provider.finish()

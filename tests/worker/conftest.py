import pytest

from tests.support.sites import folder, make_site, site, test_site, write_site  # noqa: F401


@pytest.fixture
def needs_server(store_kind):
    if store_kind == "sqlite":
        pytest.skip("SQLite has no server")

from tests.support.sites import make_site, site, test_site, write_site  # noqa: F401

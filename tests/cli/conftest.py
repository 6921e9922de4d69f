from tests.support.sites import folder  # noqa: F401

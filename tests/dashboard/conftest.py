import pytest

from .shop import define_jobs


@pytest.fixture
def shop(jerb):
    return define_jobs(jerb)


@pytest.fixture
def runtime(app, jerb):
    return app.extensions["jerb"]


@pytest.fixture
def client(app, jerb, shop):
    app.register_blueprint(jerb.dashboard(authorize=lambda: True), url_prefix="/jerb")
    return app.test_client()

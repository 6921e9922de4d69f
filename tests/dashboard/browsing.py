"""One Chromium for all tests of the dashboard, which is served under a proxy's prefix."""

import shutil
import threading

import pytest
from flask_wtf import CSRFProtect
from playwright.sync_api import expect, sync_playwright
from werkzeug.middleware.dispatcher import DispatcherMiddleware
from werkzeug.serving import make_server

from tests.support.waiting import wait_until

expect.set_options(timeout=30_000)
OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


# Playwright keeps an event loop running, so `asyncio.run` fails in other tests until it stops.
@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        pytest.skip("Not installed: Chromium (apt-get install chromium)")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=OFFLINE)


@pytest.fixture
def address(app, client):
    app.secret_key = "test"
    CSRFProtect(app)
    server = make_server("127.0.0.1", 0, DispatcherMiddleware(app, {"/ops": app}), threaded=True)
    thread = threading.Thread(target=server.serve_forever, args=[0.02])
    thread.start()
    yield f"http://127.0.0.1:{server.server_port}/ops/jerb/"
    server.shutdown()
    thread.join()


@pytest.fixture
def page(browser, address):
    errors = []
    with browser.new_context(base_url=address) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        yield page
    assert not errors


def press(page, name, role="button"):
    page.get_by_role(role, name=name, exact=True).first.click()
    # A click returns when the next page starts to arrive, before all its rows and scripts have.
    page.wait_for_load_state()


def says(page, text):
    expect(page.locator("body")).to_contain_text(text)


def refreshed_until(page, check):
    # Advance the clock slowly, or the page's timeout would abort each fetch on a busy machine.
    wait_until(lambda: page.clock.run_for(500) or check(), 60)

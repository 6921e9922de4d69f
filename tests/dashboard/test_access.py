import re

import pytest
from flask import Blueprint, redirect, request
from flask_wtf import CSRFProtect
from jinja2 import DictLoader
from werkzeug.middleware.proxy_fix import ProxyFix

from flask_jerb.records import STATUSES
from flask_jerb.stores import Query

from .shop import PAGES

one_store = pytest.mark.stores("sqlite")


def routes(app, id):
    """The method and address of every route, with each action."""
    for rule in app.url_map.iter_rules():
        if rule.endpoint.startswith("jerb."):
            choices = re.search(r"any\((.*?)\)", rule.rule)
            for action in choices[1].split(",") if choices else [""]:
                values = {"id": id, "action": action, "name": "leap_day", "filename": "live.js"}
                path = rule.build({key: values[key] for key in rule.arguments})[1]
                yield "POST" if "POST" in rule.methods else "GET", path


def mount(app, jerb, **options):
    app.register_blueprint(jerb.dashboard(**options), url_prefix="/jerb")
    return app.test_client()


def statuses(client, requests, **options):
    opened = (client.open(path, method=m, buffered=True, **options) for m, path in requests)
    return {response.status_code for response in opened}


def snapshot(jerb):
    schedules = [(schedule.name, schedule.enabled) for schedule in jerb.schedules()]
    paused = [queue.name for queue in jerb.queues() if queue.paused]
    return jerb.store.find(Query(STATUSES), 100), paused, schedules


def test_every_route_is_closed_by_default(app, jerb, shop):
    client = mount(app, jerb)
    every = list(routes(app, shop.echo.delay().id))
    assert len(every) > 35
    assert statuses(client, every) == {403}
    assert "authorize=" in client.get("/jerb/").text
    assert "authorize=" in client.get("/jerb/api/jobs").json["error"]


@one_store
def test_debug_mode_admits_only_direct_local_requests(app, jerb):
    app.debug = True
    client = mount(app, jerb)

    def status(host="localhost", address="127.0.0.1", headers=None):
        options = {"environ_base": {"REMOTE_ADDR": address}, "headers": headers}
        return client.get("/jerb/", base_url=f"http://{host}", **options).status_code

    assert {status(), status("127.0.0.1:5000"), status("[::1]:5000", "::1")} == {200}
    assert status(address="192.0.2.7") == 403
    assert status("rebound.example") == status("localhost.example") == 403
    for header in ("X-Forwarded-For", "Forwarded", "X-Real-IP", "X-Forwarded-Host", "Via"):
        assert status(headers={header: "127.0.0.1"}) == 403


@one_store
@pytest.mark.parametrize(
    ("verdict", "status"),
    [(True, 200), (False, 403), (None, 403), (redirect("/login"), 302)]
    + [(other, 500) for other in (1, "yes", ("No", 401), print)],
)
def test_only_true_admits(app, jerb, verdict, status):
    assert mount(app, jerb, authorize=lambda: verdict).get("/jerb/").status_code == status


@one_store
def test_a_probe_can_be_admitted_to_health_and_metrics_alone(app, jerb):
    client = mount(app, jerb, authorize=lambda: request.endpoint in ("jerb.health", "jerb.metrics"))
    admitted = [r for r in routes(app, "x") if statuses(client, [r]) != {403}]
    assert sorted(admitted) == [("GET", "/jerb/api/health"), ("GET", "/jerb/metrics")]


def test_gets_and_posts_from_other_sites_change_nothing(app, jerb, shop, client):
    job = shop.echo.delay_in(60)
    before, every = snapshot(jerb), list(routes(app, job.id))
    posts = [route for route in every if route[0] == "POST"]
    fields = {"selected": job.id, "confirmed": "yes", "name": "default"}
    for headers in (
        {"Origin": "https://other.example"},
        {"Origin": "http://localhost:8000"},
        {"Origin": "null"},
        {"Referer": "http://localhost.example/"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site", "Origin": "http://localhost"},
    ):
        assert statuses(client, posts, headers=headers, data=fields) == {403}
    gets = [("GET", path) for _, path in every]
    assert max(statuses(client, gets, query_string=fields)) < 500
    assert snapshot(jerb) == before
    own = client.post("/jerb/jobs/delete", data=fields, headers={"Origin": "http://localhost"})
    assert own.status_code == 303
    assert jerb.get(job.id) is None


@one_store
def test_read_only_shows_no_controls_and_refuses_changes(app, jerb, shop):
    client = mount(app, jerb, authorize=lambda: True, read_only=True)
    job = shop.boom.delay()
    jerb.drain(raise_errors=False)
    assert statuses(client, [r for r in routes(app, job.id) if r[0] == "POST"]) == {403}
    for page in (*PAGES, f"jobs/{job.id}"):
        response = client.get(f"/jerb/{page}")
        assert response.status_code == 200
        assert 'method="post"' not in response.text


@pytest.mark.parametrize("csrf_first", [True, False])
def test_works_behind_a_proxy_with_flask_wtf(app, jerb, shop, csrf_first):
    app.secret_key = "test"
    app.wsgi_app = ProxyFix(app.wsgi_app, x_host=1, x_prefix=1)
    app.post("/own")(lambda: "")
    if csrf_first:
        CSRFProtect(app)
    client = mount(app, jerb, authorize=lambda: True)
    if not csrf_first:
        CSRFProtect(app)
    headers = {
        "X-Forwarded-Host": "shop.example",
        "X-Forwarded-Proto": "https",
        "X-Forwarded-Prefix": "/ops",
        "Origin": "https://shop.example",
    }
    html = client.get("/jerb/queues", headers=headers).text
    addresses = re.findall(r'(?:href|src|action)="([^#"]+)"', html)
    assert {address[:10] for address in addresses} == {"/ops/jerb/"}
    paused = client.post("/jerb/queues/pause", data={"name": "default"}, headers=headers)
    assert paused.location.startswith("/ops/jerb/queues")
    assert jerb.queues()[0].paused
    assert client.post("/jerb/api/queues/default/resume").json["paused"] is False
    assert client.post("/own").status_code == 400


@one_store
def test_forms_carry_a_token_for_apps_that_call_protect_themselves(app, jerb, shop):
    app.config.update(SECRET_KEY="test", WTF_CSRF_CHECK_DEFAULT=False)
    app.before_request(CSRFProtect(app).protect)
    client = mount(app, jerb, authorize=lambda: True)
    token = re.search(r'name="csrf_token" value="(.*?)"', client.get("/jerb/queues").text)[1]
    client.post("/jerb/queues/pause", data={"name": "default", "csrf_token": token})
    assert jerb.queues()[0].paused


@one_store
def test_can_be_mounted_many_times_beside_the_apps_own_templates(app, jerb, shop):
    app.jinja_loader = DictLoader({"layout.html": "the app's", "queues.html": "the app's"})
    admin = Blueprint("admin", __name__, url_prefix="/admin")
    admin.register_blueprint(jerb.dashboard(authorize=lambda: True), url_prefix="/jerb")
    app.register_blueprint(jerb.dashboard(authorize=lambda: True), url_prefix="/jerb")
    app.register_blueprint(jerb.dashboard(authorize=lambda: True, read_only=True))
    app.register_blueprint(admin)
    client = app.test_client()
    for prefix, status in (("/jerb", 200), ("", 403), ("/admin/jerb", 200)):
        html = client.get(f"{prefix}/queues").text
        assert f'href="{prefix}/workers"' in html
        assert statuses(client, [("GET", re.search(r'src="(.*?)"', html)[1])]) == {200}
        assert client.post(f"{prefix}/api/cleanup").status_code == status


@one_store
def test_pages_cannot_be_framed_or_cached_and_have_nothing_inline(client, shop):
    for page in (*PAGES, f"jobs/{shop.echo.delay().id}"):
        response = client.get(f"/jerb/{page}")
        assert "frame-ancestors 'none'" in response.headers["Content-Security-Policy"]
        assert response.cache_control.no_store
        assert not re.search(r"<style|\sstyle=|\son\w+=|<script(?! src)|https?://", response.text)

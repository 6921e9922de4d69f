import html
import re

import pytest
from flask import Flask

from flask_jerb import Jerb
from flask_jerb.management import counting
from flask_jerb.monitoring import bulk, selections
from tests.support.project import close_app
from tests.support.waiting import wait_until

from .shop import API, PAGES, paths_of, put_jobs, put_worker

MARKUP = "<img src=x onerror='a()'>\"{{7*7}}"


def read(client, *paths):
    responses = [client.get(f"/jerb/{path}") for path in paths]
    assert {response.status_code for response in responses} == {200}
    return "\n".join(response.text for response in responses)


def hidden_fields(page):
    found = re.findall(r'type="hidden" name="(.*?)" value="(.*?)"', page)
    return {name: html.unescape(value) for name, value in found}


def test_an_empty_store_says_what_to_do_next(client):
    text = read(client, *PAGES, "?window=day")
    for advice in ("No jobs yet", "Nothing is failing", "flask jerb worker", "in the last day"):
        assert advice in text


def test_markup_and_terminal_escapes_stay_text(client, jerb, shop, state):
    put_worker(state)
    job = shop.boom.using(queue=MARKUP, meta={MARKUP: MARKUP}).delay(f"{MARKUP}\x1b[31m\u202e")
    jerb.drain(raise_errors=False)
    put_jobs(state, 1, MARKUP)
    text = read(client, *PAGES, f"jobs/{job.id}", f"jobs?exception={MARKUP}&queue={MARKUP}")
    assert "&lt;img src=x" in text
    assert "{{7*7}}" in text
    assert not re.search("<img src=x|\x1b|\u202e", text)
    confirm = client.get(
        "/jerb/confirm/delete", query_string={"scope": "all", "queue": MARKUP}
    ).text
    assert "<img src=x" not in confirm
    assert "Delete 1 job?" in confirm
    assert "Paused the queue. Jobs" in read(client, "queues?done=pause&row=made+up")


def test_secrets_are_masked_in_pages_and_json(client, jerb, shop, state):
    options = {"auth": {"token": "s3cret-b"}, "url": "postgres://ada:s3cret-c@db/shop"}
    failed = shop.log_in.using(meta={"api_key": "s3cret-d"}).delay("ada", "s3cret-a", options)
    done = shop.echo.delay({"access_token": "s3cret-e", "scope": "visible"})
    jerb.drain(raise_errors=False)
    jerb.schedule("nightly", "@daily", shop.log_in, args=["ada", "s3cret-f"])
    put_worker(state)
    text = read(client, *PAGES, *API, *paths_of(failed), *paths_of(done))
    assert "s3cret" not in text
    assert "visible" in text
    assert "ada cannot log in with '********'" in text


@pytest.mark.stores("postgresql", "mariadb", "redis", on_request="mongodb")
def test_says_that_the_store_is_down_without_its_password(own_backend, caplog):
    own_backend.server.kill()
    url = re.sub(r"://([^@/]*@)?", "://ada:s3cret@", own_backend.url)
    app = Flask("down")
    app.config["JERB_URL"] = url
    app.register_blueprint(Jerb(app).dashboard(authorize=lambda: True))
    client = app.test_client()
    pages = [client.get(f"/{page}") for page in PAGES]
    assert {(p.status_code, "The store is down" in p.text) for p in pages} == {(503, True)}
    health, jobs, metrics = map(client.get, ("/api/health", "/api/jobs", "/metrics"))
    assert (health.status_code, health.json["reasons"][0]["code"]) == (503, "store_down")
    assert (jobs.status_code, list(jobs.json)) == (503, ["error"])
    assert metrics.text.endswith("jerb_store_up 0\n")
    assert "s3cret" not in "".join(r.text for r in (*pages, health, jobs)) + caplog.text
    close_app(app)


def test_a_job_shows_its_related_jobs_and_why_it_waits(client, jerb, shop):
    with jerb.batch() as batch:
        member = batch.add(shop.echo, 1)
    parent = shop.boom.delay()
    child = shop.echo.using(after=[batch, parent]).delay()
    jerb.drain(raise_errors=False)
    page = read(client, f"jobs/{child.id}")
    assert f"Its parent {parent.id} failed" in page
    assert f"jobs?batch={batch.id}" in page
    assert f"jobs/{child.id}" in read(client, f"jobs/{member.id}")
    assert "Traceback (most recent call last)" in read(client, f"jobs/{parent.id}")
    assert client.get(f"/jerb/find?q={batch.id}").location.endswith(f"batch={batch.id}")


@pytest.mark.stores("sqlite")
def test_retry_all_is_offered_only_for_one_status(client, state):
    for status in ("failed", "succeeded"):
        put_jobs(state, 1, status=status)
    assert "Retry all" in read(client, "jobs?status=failed")
    assert "Retry all" not in read(client, "jobs", "jobs?name=echo", "jobs?status=succeeded")


def test_a_damaged_job_can_be_seen_and_deleted(client, jerb, state):
    (record,) = put_jobs(state, 1, status="failed", payload="{", details="[", result="}")
    assert "arguments are damaged" in read(client, "jobs", "failures", f"jobs/{record.id}")
    client.post("/jerb/jobs/delete", data={"selected": record.id, "confirmed": "yes"})
    assert jerb.get(record.id) is None


def test_long_work_asks_first_and_goes_on_in_steps(client, jerb, state, monkeypatch):
    monkeypatch.setattr(bulk, "TIME_LIMIT", 0)
    monkeypatch.setattr(selections, "MAX_LISTED", 10)
    put_jobs(state, 250, status="failed", age=5)
    put_jobs(state, 2, status="succeeded", age=5)
    response = client.get("/jerb/confirm/delete?scope=all&status=failed")
    assert "Delete 250 jobs?" in response.text
    left = []
    while response.status_code == 200:
        left.append(jerb.stats()["failed"])
        response = client.post("/jerb/jobs/delete", data=hidden_fields(response.text))
    assert left == [250, 50, 0]
    assert "Deleted 250 jobs." in client.get(response.location).text
    assert jerb.stats()["succeeded"] == 2


def test_a_page_gives_the_age_of_slow_counts_and_does_not_wait(client, state, monkeypatch):
    for name, value in (("MANY", 0), ("SLOW", -1), ("FEW", 2)):
        monkeypatch.setattr(counting, name, value)
    put_worker(state)
    put_jobs(state, 2)
    assert "2 jobs ready" in read(client, "")
    put_jobs(state, 1)
    state.clock.skipped = 451  # Reads as 8 min for another 59 s.
    stale = read(client, "")
    assert "2 jobs ready" in stale
    assert "Large counts are from 8 min ago" in stale
    assert "is behind" not in stale
    wait_until(lambda: "3 jobs ready" in read(client, ""))


@pytest.mark.stores("sqlite")
def test_bad_addresses_get_a_page_that_says_why(client):
    for path, status, words in (
        ("jobs?status=done", 400, "status must be"),
        ("jobs?cursor=%00", 400, "cursor must be"),
        ("jobs?id=12", 400, "id must be"),
        ("types?window=week", 400, "window must be"),
        ("jobs/nothing", 404, "No job has the id"),
    ):
        response = client.get(f"/jerb/{path}")
        assert (response.status_code, words in response.text) == (status, True)


def test_a_pause_outlives_the_workers(project):
    module = project.write("""
        app.register_blueprint(jerb.dashboard(authorize=lambda: True))

        @jerb.job
        def note(word):
            log(word)
    """)
    client = module.app.test_client()
    first = project.worker()
    wait_until(lambda: client.get("/api/health").json["status"] == "healthy", 60)
    client.post("/queues/pause", data={"name": "default"})
    first.stop()
    module.note.delay("held")
    module.note.using(queue="other").delay("free")
    project.burst()
    assert [event["event"] for event in project.events()] == ["free"]
    assert client.get("/api/metrics").json["succeeded"] == 1
    client.post("/queues/resume", data={"name": "default"})
    assert module.jerb.drain() == 1

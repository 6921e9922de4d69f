"""Collections of jobs, and calls to the jobs of another service."""

import pytest
from flask import Flask

from flask_jerb import ConfigError, EncodeError, Jerb, JerbError, Jobs


def make_app(name="site", **config):
    app = Flask(name)
    app.config.update(TESTING=True, **config)
    return app


def plugin(name, **defaults):
    jobs = Jobs(name, **defaults)

    @jobs.cron("0 3 * * *")
    def cleanup():
        return name

    return jobs, cleanup


def test_two_plugins_define_the_same_name_before_or_after_the_extension():
    (forum, tidy_forum), (wiki, tidy_wiki) = plugin("forum", queue="plugins"), plugin("wiki")
    app = make_app(JERB_JOBS={"wiki.cleanup": {"priority": 4}})
    forum.init_app(app)
    jerb = Jerb(app)
    wiki.init_app(app)
    late = forum.job(name="late", queue="own", aliases=["old"])(lambda: "late")
    jobs = [tidy_forum.delay(), tidy_wiki.delay(), late.delay(), jerb.remote("old").delay()]
    assert jerb.drain() == 4
    assert [(job.name, job.queue, job.priority, job.wait()) for job in jobs] == [
        ("forum.cleanup", "plugins", 0, "forum"),
        ("wiki.cleanup", "default", 4, "wiki"),
        ("forum.late", "own", 0, "late"),
        ("old", "default", 0, "late"),
    ]
    assert [info.name for info in jerb.schedules()] == ["forum.cleanup", "wiki.cleanup"]
    assert sorted(jerb.registry) == ["forum.cleanup", "forum.late", "wiki.cleanup"]
    assert jerb.registry["forum.cleanup"] is tidy_forum


def test_an_app_without_the_collection_has_none_of_its_jobs_schedules_or_types():
    class Topic:
        pass

    forum, cleanup = plugin("forum")
    forum.register_type(Topic, lambda topic: 1, lambda _: Topic())
    jerb, full, bare = Jerb(), make_app("full"), make_app("bare")
    take = jerb.job(name="take")(lambda value: None)
    jerb.init_app(full)
    jerb.init_app(bare)
    forum.init_app(full)
    with full.app_context():
        assert isinstance(take.delay(Topic()).args[0], Topic)
    with bare.app_context():
        assert (list(jerb.registry), jerb.schedules()) == (["take"], [])
        with pytest.raises(JerbError, match="of the collection 'forum' for the app 'bare'"):
            cleanup.delay()
        with pytest.raises(EncodeError):
            take.delay(Topic())


def test_a_collections_middleware_wraps_its_own_jobs_inside_the_apps():
    (forum, cleanup), seen, app = plugin("forum"), [], make_app()

    @forum.middleware
    def inner(job):
        seen.append(("forum", job.name))
        yield

    jerb = Jerb(app)
    forum.init_app(app)

    @jerb.middleware
    def outer(job):
        seen.append(("app", job.name))
        yield

    cleanup.delay()
    jerb.job(name="own")(lambda: None).delay()
    jerb.drain()
    assert seen == [("app", "forum.cleanup"), ("forum", "forum.cleanup"), ("app", "own")]


def test_an_app_may_add_a_schedule_to_a_collections_job():
    (forum, cleanup), jerb, app = plugin("forum"), Jerb(), make_app()
    jerb.cron("@hourly")(cleanup)
    jerb.init_app(app)
    assert jerb.schedules() == []
    forum.init_app(app)
    assert [(info.name, info.cron) for info in jerb.schedules()] == [
        ("forum.cleanup", "0 3 * * *"),
        ("forum.cleanup:2", "@hourly"),
    ]


def test_a_schedule_of_a_collections_job_cannot_take_the_name_of_the_apps():
    (_, cleanup), jerb = plugin("forum"), Jerb()
    jerb.cron("@daily", name="nightly")(lambda: None)
    with pytest.raises(ConfigError, match="both named 'nightly'"):
        jerb.cron("@hourly", schedule_name="nightly")(cleanup)


def test_mistakes_are_refused_at_the_declaration():
    with pytest.raises(ConfigError, match="collection 'forum': unknown key 'queu'"):
        Jobs("forum", queu="a")
    with pytest.raises(ConfigError, match="collection's name"):
        Jobs("")
    app = make_app()
    jerb = Jerb(app)
    Jobs("wiki").init_app(app)
    with pytest.raises(ConfigError, match="another collection named 'wiki'"):
        Jobs("wiki").init_app(app)
    jerb.job(name="forum.cleanup")(lambda: None)
    with pytest.raises(ConfigError, match="is used by both"):
        plugin("forum")[0].init_app(app)
    with pytest.raises(ConfigError, match="remote job's name"):
        jerb.remote(" ")


@pytest.mark.stores("sqlite")
def test_a_remote_job_runs_only_in_the_service_that_has_its_code(app, jerb):
    job = jerb.remote("scan", queue="antivirus").using(priority=2).delay("a.pdf", deep=True)
    assert jerb.drain() == 0
    other = Flask("antivirus")
    other.config.update(app.config)
    antivirus = Jerb(other)
    antivirus.job(name="scan")(lambda path, deep: [path, deep])
    assert antivirus.drain() == 1
    antivirus.store.close()
    assert (job.wait(0), job.queue, job.priority) == (["a.pdf", True], "antivirus", 2)

import logging

import pytest

pytestmark = pytest.mark.stores("sqlite")


def test_records_carry_the_job_and_its_attempt(jerb, caplog):
    @jerb.job(retries=1, backoff=1)
    def work():
        logging.getLogger("library").warning("inside")
        raise ValueError("no")

    job = work.delay()
    jerb.drain(advance=60, raise_errors=False)
    logging.getLogger("library").warning("outside")
    tags = [(r.name, r.jerb_id, r.jerb_name, r.jerb_attempt) for r in caplog.records]
    inside = [(name, job.id, "work", n) for n in (1, 2) for name in ("library", "flask_jerb")]
    assert tags == [*inside, ("library", None, None, None)]


def test_an_error_cannot_write_terminal_escapes_to_the_log(jerb, caplog):
    @jerb.job(retries=0)
    def work(text):
        raise ValueError(text)

    work.delay("\x1b[2J\r\x9b")
    jerb.drain(raise_errors=False)
    (message,) = caplog.messages
    assert "[2J" in message
    assert message.replace("\n", "").isprintable()


def test_an_error_that_quotes_a_secret_is_masked_in_the_log(jerb, caplog):
    @jerb.job(retries=1, backoff=1)
    def log_in(password):
        raise ValueError(f"refused {password}")

    log_in.delay("hunter2")
    jerb.drain(advance=60, raise_errors=False)
    assert ["refused ********" in message for message in caplog.messages] == [True, True]
    assert "hunter2" not in caplog.text


def test_each_job_in_a_real_worker_tags_its_own_records(project):
    app = project.write("""
        import logging

        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter("<%(jerb_name)s %(jerb_id)s %(message)s>"))
        logger = logging.Logger("mine")
        logger.addHandler(handler)
        arrived = []

        @jerb.job
        def overlap(number):
            arrived.append(number)
            while len(arrived) < 3:
                time.sleep(0.01)
            logger.warning("%s", number)

        @jerb.job(isolated=True)
        def alone(number):
            logger.warning("%s", number)
    """)
    jobs = [*map(app.overlap.delay, range(3)), app.alone.delay(3)]
    output = project.burst()
    for number, job in enumerate(jobs):
        assert f"<{job.name} {job.id} {number}>" in output

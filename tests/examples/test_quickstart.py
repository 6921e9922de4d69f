import shutil
from contextlib import closing

from tests.examples.reader import ENV, ROOT, Browser, address_of, printed, terminal


def test_signup_schedules_a_mail_that_a_worker_sends(tmp_path):
    shutil.copy(ROOT / "examples/quickstart.py", tmp_path)
    with closing(terminal(tmp_path)) as shell:
        dev = shell.flask("--app", "quickstart", "jerb", "dev", "--debug", env=ENV)
        browser = Browser(address_of(dev))

        assert browser.post("/signup").status_code == 202
        [job] = browser.get("/jerb/api/jobs").json()["jobs"]
        assert (job["name"], job["status"]) == ("send_email", "scheduled")

        assert browser.post(f"/jerb/api/jobs/{job['id']}/retry").ok
        printed(dev, "Sending 'Hello' to ada@example.com")
        assert dev.stop() == 0

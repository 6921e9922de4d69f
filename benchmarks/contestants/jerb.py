"""Every setting but the URL is at its default."""

from flask_jerb import Jerb

from ..workload import URL, app, work

app.config["JERB_URL"] = URL
jerb = Jerb(app)
job = jerb.job(work)
send = job.delay

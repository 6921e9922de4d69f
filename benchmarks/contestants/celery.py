"""The gevent pool, late acknowledgement and no results."""

from celery import Celery

from ..workload import STORE, URL, work_in_context

celery = Celery(broker=URL if STORE == "redis" else f"sqla+{URL}")
celery.conf.update(task_acks_late=True, task_ignore_result=True)
send = celery.task(work_in_context, name="work").delay

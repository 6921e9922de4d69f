"""The default middleware, under gevent."""

import dramatiq
from dramatiq.brokers.redis import RedisBroker

from ..workload import SLOTS, URL, work_in_context

dramatiq.set_broker(RedisBroker(url=f"{URL}?max_connections={SLOTS + 50}"))
send = dramatiq.actor(work_in_context).send

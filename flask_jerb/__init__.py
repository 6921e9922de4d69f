"""Background jobs for Flask."""

from . import backoff, signals
from .client.batch import Batch
from .client.current import current_job
from .client.definition import JobFunction
from .client.inspection import QueueInfo
from .client.job import Job
from .client.presence import WorkerInfo
from .client.schedules import ScheduleInfo
from .details import Failure, Progress
from .errors import (
    ConfigError,
    DecodeError,
    EncodeError,
    Fail,
    JerbError,
    JobFailed,
    JobInterrupted,
    JobsNotStored,
    JobTimeout,
    NeverCommitted,
    NoHost,
    NotFound,
    Retry,
    Snooze,
    StoreUnavailable,
)
from .extension import Jerb
from .options import Limit, Rate
from .policy.cron import Cron
from .records import Status
from .stores import Store

__all__ = [
    "Batch",
    "ConfigError",
    "Cron",
    "DecodeError",
    "EncodeError",
    "Fail",
    "Failure",
    "Jerb",
    "JerbError",
    "Job",
    "JobFailed",
    "JobFunction",
    "JobInterrupted",
    "JobTimeout",
    "JobsNotStored",
    "Limit",
    "NeverCommitted",
    "NoHost",
    "NotFound",
    "Progress",
    "QueueInfo",
    "Rate",
    "Retry",
    "ScheduleInfo",
    "Snooze",
    "Status",
    "Store",
    "StoreUnavailable",
    "WorkerInfo",
    "backoff",
    "current_job",
    "signals",
]

"""The signals, delays and exit statuses that a child process and its parent agree on."""

import signal

#: This signal raises an exception in the running job. SIGURG is ignored by default, and few
#: programs use it.
INTERRUPT = signal.SIGURG
#: Tells a worker process to stop claiming, and to let its jobs take as long as they need.
RETIRE = signal.SIGUSR1
#: Tells a worker process to stop its running jobs now, and to hand them back.
HURRY = signal.SIGUSR2
#: Seconds without yielding after which a job counts as blocking the event loop.
BLOCKED_AFTER = 1.0
#: Seconds that a job gets to end once it has been told to, before its process is ended.
GRACE = 3.0
#: The most seconds to wait for a database server to end the statements of a stopped job.
SQL_STOP_TIMEOUT = 1.0
#: The exit status of a child whose app could not open a port. ``boot.py`` has the same number.
PORT_IN_USE = 98
#: While this environment variable is set, an isolated process replaces ports that are in use.
AVOID_PORTS = "_JERB_AVOID_PORTS"

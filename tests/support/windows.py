"""Run Python as far as possible as on Windows: `python windows.py MODULE [ARGUMENT ...]`."""

import importlib
import mimetypes
import os
import runpy
import select
import selectors
import ssl
import stat
import sys

#: These are imported first, because their code for Windows cannot be loaded on another system.
LIBRARIES = "asyncio click.testing flask.cli gevent.monkey psutil psycopg psycopg2 pymongo pymysql"
LIBRARIES += " redis socket sqlalchemy.orm subprocess uuid zoneinfo"
MISSING_MODULES = "fcntl grp pwd pty resource syslog termios tty"
MISSING_NAMES = {
    "os": """fork forkpty register_at_fork get_blocking set_blocking pread pwrite setsid getpgid
        killpg getuid geteuid getloadavg sched_getaffinity sysconf uname wait WNOHANG O_NONBLOCK""",
    "select": "epoll POLLIN POLLOUT PIPE_BUF",
    "signal": """SIGALRM SIGCHLD SIGCONT SIGHUP SIGKILL SIGPIPE SIGQUIT SIGSTOP SIGURG SIGUSR1
        SIGUSR2 ITIMER_REAL alarm setitimer pthread_kill pthread_sigmask""",
    "socket": "MSG_DONTWAIT",
    "selectors": "PollSelector EpollSelector",
    "time": "clock_gettime tzset",
}


def imitate():
    del select.poll  # pymongo looks for it as it is imported.
    for name in LIBRARIES.split():
        importlib.import_module(name)
    for module, names in MISSING_NAMES.items():
        for name in names.split():
            vars(importlib.import_module(module)).pop(name, None)
    sys.modules.update(dict.fromkeys(MISSING_MODULES.split()))
    sys.platform = "win32"
    selectors.DefaultSelector = selectors.SelectSelector
    ssl.enum_certificates = lambda store: []
    # Many programs leave this in the registry, from which Python reads the types of files.
    mimetypes.add_type("text/plain", ".js")

    duplicate = os.dup

    def duplicate_file(descriptor):
        if stat.S_ISSOCK(os.fstat(descriptor).st_mode):
            raise OSError("On Windows, a socket is not a file descriptor.")
        return duplicate(descriptor)

    os.dup = duplicate_file


if __name__ == "__main__":
    del sys.argv[0]
    sys.path[0] = ""
    imitate()
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)

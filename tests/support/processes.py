"""Process trees, and a reaper that cleans up even after this process is killed."""

import functools
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil


def signal_tree(root, number):
    """Signal a `psutil.Process` and its descendants, and return them all."""
    tree = []
    with suppress(psutil.NoSuchProcess):
        # A stopped parent cannot fork while its children are listed.
        root.suspend()
        tree = [*root.children(recursive=True), root]
    for process in tree:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)
    if number != signal.SIGSTOP:
        with suppress(psutil.NoSuchProcess):
            root.resume()
    return tree


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@functools.cache
def _reaper():
    directory = Path(tempfile.mkdtemp(prefix="jerb-"))
    directory.chmod(0o711)  # Some servers run as another user.
    command = [sys.executable, "-P", __file__, directory]
    pipe = subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        bufsize=0,
        start_new_session=True,
    )
    return pipe, directory


def scratch_directory():
    """Make a directory that is removed when this process ends."""
    return Path(tempfile.mkdtemp(dir=_reaper()[1]))


def kill_at_exit(pid):
    """Have a process and its descendants killed when this process ends, however it does."""
    _reaper()[0].stdin.write(f"{pid}\n".encode())


def _reap(directory):
    watched = []
    for line in sys.stdin:  # Ends when the parent does.
        with suppress(psutil.NoSuchProcess):
            watched.append(psutil.Process(int(line)))  # Remembers the start time: pids are reused.
    killed = [member for root in watched for member in signal_tree(root, signal.SIGKILL)]
    psutil.wait_procs(killed, timeout=2)
    shutil.rmtree(directory, ignore_errors=True)


if __name__ == "__main__":
    _reap(sys.argv[1])

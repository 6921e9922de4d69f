"""The first code in a child process: ``python boot.py PARENT patch|plain PROGRAM...``.

It runs as a script, so that gevent's patch comes before Flask or the app imports anything.
"""

import os
import signal
import sys


def main() -> None:
    parent, mode, program, *arguments = sys.argv[1:]
    here = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [path for path in sys.path if path != here]
    _ignore_the_terminal()
    _end_with(int(parent))
    os.register_at_fork(after_in_child=_obey_sigterm)
    if mode == "patch":
        from gevent import monkey

        monkey.patch_all()
    import runpy

    if program in ("-m", "-c"):
        source, *arguments = arguments
        sys.argv = [program, *arguments]
        sys.path.insert(0, os.getcwd())
        if program == "-m":
            runpy.run_module(source, run_name="__main__", alter_sys=True)
        else:
            exec(source, {"__name__": "__main__"})
    else:
        sys.argv = [program, *arguments]
        sys.path.insert(0, os.path.dirname(os.path.realpath(program)))
        runpy.run_path(program, run_name="__main__")


def _obey_sigterm() -> None:
    """With our handler, a process that a job forks would ignore ``terminate()``."""
    signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _ignore_the_terminal() -> None:
    """Ctrl-C reaches every process in the group; only the supervisor should act on it."""
    for number in (signal.SIGINT, signal.SIGHUP, signal.SIGQUIT):
        signal.signal(number, lambda number, frame: None)


def _end_with(parent: int) -> None:
    """Die with the parent, whose heartbeats were this process's right to its jobs."""
    import _thread
    import ctypes
    from time import sleep

    def watch() -> None:
        while os.getppid() == parent:
            sleep(0.5)
        os._exit(1)

    if sys.platform == "linux":
        # PR_SET_PDEATHSIG works even while a job holds the GIL.
        ctypes.CDLL(None).prctl(1, signal.SIGKILL)
        if os.getppid() != parent:
            os._exit(1)
    else:
        _thread.start_new_thread(watch, ())


if __name__ == "__main__":
    main()

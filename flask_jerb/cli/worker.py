"""The ``worker`` command. The supervisor's child processes also start through this command."""

from __future__ import annotations

import sys

import click

from .common import jerb, load_state

_LEVELS = click.Choice(["debug", "info", "warning", "error", "critical"], case_sensitive=False)
_COUNT = click.IntRange(min=1)


@jerb.command()
@click.option("--queues", "-q", metavar="A,B", multiple=True, help="Serve only these queues.")
@click.option("--concurrency", "-c", type=_COUNT, metavar="N", help="Slots in the shared pool.")
@click.option("--processes", "-p", type=_COUNT, metavar="N", default=1, help="Worker processes.")
@click.option("--max-memory", type=_COUNT, metavar="MB", help="Recycle a process above this size.")
@click.option("--burst", is_flag=True, help="Exit once nothing is due or running.")
@click.option(
    "--reload",
    is_flag=True,
    # Never read this flag from the environment. The worker that the reloader starts would inherit
    # the variable, and start another reloader.
    allow_from_autoenv=False,
    help="Restart when the code changes, for development.",
)
@click.option("--alive-file", metavar="PATH", help="Keep this file fresh for a liveness probe.")
@click.option("--log-level", type=_LEVELS, help="How much Jerb and jobs log.  [default: info]")
def worker(
    queues: tuple[str, ...],
    concurrency: int | None,
    processes: int,
    max_memory: int | None,
    burst: bool,
    reload: bool,
    alive_file: str | None,
    log_level: str | None,
) -> None:
    """Run jobs until stopped."""
    from ..worker import startup

    startup.check_platform()
    if reload:
        if burst:
            raise click.UsageError("--burst exits when the work is done, so it cannot --reload.")
        from . import reloading

        program, options = reloading.command_line()
        options = [option for option in options if option != "--reload"]
        return reloading.run([reloading.worker(program, options)])
    from ..worker.children import spawn
    from ..worker.logs import handlers, streams

    role = spawn.take_role()
    state = load_state()
    state.is_child = role is not None
    handlers.set_up(state.app, log_level)
    if role is not None:
        streams.set_up()
    startup.check(state)
    pools = startup.plan_pools(state.settings, ",".join(queues) if queues else None, concurrency)
    if role is None:
        from ..worker.supervisor.supervisor import Supervisor, SupervisorOptions

        spawn.check_command_line()
        plan = SupervisorOptions(
            pools, processes, max_memory and max_memory << 20, burst, alive_file
        )
        sys.exit(Supervisor(state, plan).run())
    elif role.worker_id:
        from ..worker.supervisor.child_main import WorkerMain

        WorkerMain(state, role, pools).run(burst=burst)
    else:
        from ..worker.executors.process_main import serve

        serve(state, role)

"""The ``schedules`` commands, which manage schedules, and ``tick``, which fires the due ones."""

from __future__ import annotations

import click

from .. import schedules
from ..core.job import data_of
from ..errors import JerbError
from ..monitoring import formatting, views
from .common import jerb, load_state
from .output import View, as_text, json_option, parse_time, print_json, print_table


@jerb.group("schedules", invoke_without_command=True)
@json_option
@click.pass_context
def group(context: click.Context, as_json: bool) -> None:
    """List the schedules, or enable, disable or fire one."""
    if context.invoked_subcommand is None:
        context.invoke(list_all, as_json=as_json)


@group.command("list")
@json_option
def list_all(as_json: bool) -> None:
    """List the schedules, with their last and next times."""
    state = load_state()
    shown = [views.schedule(state, info) for info in schedules.list_schedules(state)]
    if as_json:
        return print_json(shown)
    print_table(
        ["name", "job", "cron", "when", "last", "next", "state"],
        map(_row, shown),
        empty="There are no schedules.",
    )


@group.command()
@click.argument("name")
def enable(name: str) -> None:
    """Let a schedule fire again, from its next slot."""
    schedules.set_enabled(load_state(), name, True)
    click.echo(f"Enabled {as_text(name)}.")


@group.command()
@click.argument("name")
def disable(name: str) -> None:
    """Stop a schedule from firing, on all workers."""
    schedules.set_enabled(load_state(), name, False)
    click.echo(f"Disabled {as_text(name)}.")


@group.command()
@click.argument("name")
def fire(name: str) -> None:
    """Enqueue a schedule's job now, and print its id."""
    job = schedules.fire_now(load_state(), name)
    if job.duplicate:
        click.echo(f"No job was added: this unique job is already {job.status}.", err=True)
    click.echo(job.id)


@jerb.command()
@json_option
def tick(as_json: bool) -> None:
    """Enqueue the jobs of the schedules that are due, once."""
    state = load_state()
    jobs = schedules.tick(state)
    broken = [info for info in schedules.list_schedules(state) if info.enabled and info.error]
    if as_json:
        print_json(
            [
                {"id": j.id, "name": j.name, "slot": formatting.iso_time(data_of(j).details.slot)}
                for j in jobs
            ]
        )
    elif jobs or not broken:
        rows = [[job.id, job.name, job.slot] for job in jobs]
        print_table(["id", "name", "slot"], rows, empty="Nothing is due.")
    if broken:
        raise JerbError("\n".join(f"The schedule {i.name} cannot fire: {i.error}" for i in broken))


def _row(schedule: View) -> list[object]:
    when = schedule["description"]
    if schedule["cron"] or schedule["timezone"] not in ("", "UTC"):
        when += f" ({schedule['timezone']})"
    times = parse_time(schedule["last_at"]), parse_time(schedule["next_at"])
    return [schedule["name"], schedule["job"], schedule["cron"], when, *times, _state(schedule)]


def _state(schedule: View) -> str:
    if not schedule["enabled"]:
        return "disabled"
    if schedule["error"]:
        return f"broken: {schedule['error']}"
    return "enabled" if schedule["next_at"] else "ended"

import json
import sys
from pathlib import Path

import click

from tests.support.servers import MissingServer

from .contest import hold_contest
from .contestants import CONTESTANTS
from .report import describe_machine, summarize, table
from .rows import ROWS, SCENARIOS, STORES


def list_option(flag, choices, help):
    def parse(context, parameter, text):
        choice = click.Choice(choices, case_sensitive=False)
        words = text.replace(",", " ").split()
        return [*dict.fromkeys(choice.convert(word, parameter, context) for word in words)]

    return click.option(flag, default="", callback=parse, metavar=",".join(choices), help=help)


@click.command(context_settings={"show_default": True})
@list_option("--stores", list(STORES), "Only these stores.")
@list_option("--rows", [scenario.name for scenario in SCENARIOS], "Only these scenarios.")
@list_option("--contestants", list(CONTESTANTS), "These, not Jerb and each row's fastest peer.")
@click.option("--rounds", type=click.IntRange(min=1), default=3, help="Runs per contestant.")
@click.option(
    "--seconds",
    type=click.FloatRange(min=0, min_open=True),
    default=1.75,
    help="The size: job counts are chosen so that a run lasts about this long.",
)
@click.option(
    "--json", "output", type=click.Path(dir_okay=False, path_type=Path), help="Save here."
)
def main(stores, rows, contestants, rounds, seconds, output):
    """Time Jerb beside its peers. A ratio above 1 means that Jerb is ahead of the best one."""
    summaries = []
    for row in ROWS:
        if row.store not in (stores or STORES) or (rows and row.scenario.name not in rows):
            continue
        wanted = contestants or ["jerb", *row.peers]
        if names := [name for name in wanted if row.store in CONTESTANTS[name].stores]:
            try:
                summaries.append(summarize(row, hold_contest(row, names, rounds, seconds)))
            except MissingServer as missing:
                click.echo(f"{row.title}: skipped. {missing}.", err=True)
    if not summaries:
        raise click.ClickException("No row could run with those stores, rows and contestants.")

    machine = describe_machine({name for summary in summaries for name in summary["runs"]})
    click.echo(f"\n{table(summaries)}\n")
    click.echo("{cores} {architecture} cores, Python {python}".format(**machine), nl=False)
    click.echo(f". Rounds: {rounds}. The figures are medians.")
    if output:
        output.write_text(json.dumps({"machine": machine, "rows": summaries}, indent=2) + "\n")
    sys.exit(any(summary["failed"] for summary in summaries))


main()

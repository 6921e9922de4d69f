"""The ``setup`` command, for databases in which the app's own user may not create tables."""

from __future__ import annotations

import click

from ..core.state import AppState
from ..enqueue.transactions.app_tables import AppTable
from ..errors import JerbError
from ..stores.sql import SQLStore
from .common import jerb, load_state

_STORE = "store"


@jerb.command()
@click.option("--sql", is_flag=True, help="Print the statements instead of running them.")
@click.option("--only", metavar="NAME", help="One database: store, app, or the key of a bind.")
def setup(sql: bool, only: str | None) -> None:
    """Create or upgrade Jerb's tables. It is safe to repeat."""
    state = load_state()
    databases = _app_databases(state)
    names = [_STORE, *databases]
    if only is not None and only not in names:
        raise click.UsageError(
            f"--only must name a database with Jerb's tables: {', '.join(names)}."
        )
    for name in names if only is None else [only]:
        if sql:
            is_store = name == _STORE
            statements = (
                state.unopened_store.setup_statements()
                if is_store
                else [table.create_statement() for table in databases[name]]
            )
            click.echo(f"-- Database: {name!r}")
            for statement in statements:
                click.echo(f"{statement};")
        elif name == _STORE:
            _set_up_store(state)
        else:
            _set_up_app_database(databases[name])


def _app_databases(state: AppState) -> dict[str, list[AppTable]]:
    """The tables that Jerb needs in the app's own databases, by the database's name."""
    if (outbox := state.outbox()) is None:
        return {}
    # Imported here, so that an app without a database does not load SQLAlchemy's ORM.
    from ..steps.receipts import receipts_of

    needed: list[AppTable] = [*outbox.tables(), *receipts_of(state).tables]
    databases: dict[str, list[AppTable]] = {}
    for key, engine in state.engines().items():
        if tables := [table for table in needed if table.engine is engine]:
            databases[f"bind:{key}" if key in (_STORE, "app") else key or "app"] = tables
    return databases


def _set_up_store(state: AppState) -> None:
    store = state.unopened_store
    if isinstance(store, SQLStore):
        store.create_tables()
    store.setup()
    if missing := store.missing_additions():
        raise JerbError(missing)
    click.echo(f"The job store at {store.describe()} is ready.")


def _set_up_app_database(tables: list[AppTable]) -> None:
    for table in tables:
        if problem := table.create(force=True):
            raise JerbError(
                f"Jerb's tables cannot be created in {table.describe()}: {problem}. Have its"
                " owner run the statements that `flask jerb setup --sql` prints."
            )
    click.echo(f"The app's database at {tables[0].describe()} is ready.")

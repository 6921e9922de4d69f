from datetime import timedelta

import click
from flask.cli import with_appcontext
from werkzeug.datastructures import MultiDict

from .extensions import db
from .forms import AccountForm
from .models import Sale, User, today


@click.command()
@click.argument("email")
@click.password_option()
@click.option("--sales", type=click.IntRange(0), default=0, help="Sample sales, dated yesterday.")
@with_appcontext
def init(email: str, password: str, sales: int) -> None:
    """Create the tables, and an admin with this address."""
    fields = MultiDict({"email": email, "password": password})
    form = AccountForm(fields, meta={"csrf": False})
    if not form.validate():
        raise click.UsageError(" ".join(f"{name}: {why[0]}" for name, why in form.errors.items()))
    db.create_all()
    if db.session.scalar(db.select(User).filter_by(email=form.email.data)):
        raise click.UsageError("That address already has an account.")

    admin = User(email=form.email.data, is_admin=True)
    admin.set_password(password)
    db.session.add(admin)
    db.session.flush()
    if sales:
        sample = {"user_id": admin.id, "day": today() - timedelta(days=1), "cents": 250}
        db.session.execute(db.insert(Sale), [sample | {"item": f"Item {n}"} for n in range(sales)])
    db.session.commit()

"""The home page, where a user records sales."""

from flask import Blueprint, redirect, render_template, url_for
from flask_login import current_user, login_required

from .extensions import db
from .forms import SaleForm
from .models import Sale
from .webhooks import announce

pages = Blueprint("sales", __name__)


@pages.route("/", methods=["GET", "POST"])
@login_required
def index():
    form = SaleForm()
    if form.validate_on_submit():
        cents = round(form.amount.data * 100)
        sale = Sale(user_id=current_user.id, item=form.item.data, cents=cents)
        db.session.add(sale)
        announce(sale)
        db.session.commit()
        return redirect(url_for(".index"))
    latest = db.select(Sale).filter_by(user_id=current_user.id).order_by(Sale.id.desc()).limit(10)
    return render_template("sales.html", title="Sales", form=form, sales=db.session.scalars(latest))

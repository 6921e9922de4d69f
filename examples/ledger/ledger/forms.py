from decimal import Decimal

from flask_wtf import FlaskForm
from wtforms import DecimalField, EmailField, PasswordField, StringField
from wtforms.validators import DataRequired, Email, InputRequired, Length, NumberRange


def clean_email(text: str | None) -> str:
    return (text or "").strip().lower()


class AccountForm(FlaskForm):
    email = EmailField("Email", [Email(), Length(max=254)], filters=[clean_email])
    password = PasswordField("Password", [InputRequired(), Length(min=12, max=200)])


class SaleForm(FlaskForm):
    item = StringField("Item", [DataRequired(), Length(max=100)])
    amount = DecimalField("Amount", [InputRequired(), NumberRange(Decimal("0.01"), 1_000_000)])

from flask_login import LoginManager
from flask_mail import Mail
from flask_sqlalchemy import SQLAlchemy
from flask_wtf import CSRFProtect

from flask_jerb import Jerb

csrf = CSRFProtect()
db = SQLAlchemy()
jerb = Jerb()
mail = Mail()
login_manager = LoginManager()
login_manager.login_view = "accounts.login"

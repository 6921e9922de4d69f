from flask import Flask

from flask_jerb import Jerb

app = Flask(__name__)
jerb = Jerb(app)
app.register_blueprint(jerb.dashboard(), url_prefix="/jerb")


@jerb.job
def send_email(to: str, subject: str = "Hello") -> None:
    print(f"Sending {subject!r} to {to}")


@app.post("/signup")
def signup():
    send_email.delay_in(60, "ada@example.com")
    return "", 202

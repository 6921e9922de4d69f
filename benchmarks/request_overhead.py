"""What Jerb adds to a request that enqueues nothing: `python -m benchmarks.request_overhead`.

Jerb's listeners are global, so each side has a process of its own. They take turns, and the
figure is the median ratio of their CPU times. A second process without Jerb shows the noise.
"""

import multiprocessing
import time
from statistics import median

import sqlalchemy as sa
from flask import Flask
from flask_sqlalchemy import SQLAlchemy
from werkzeug.test import EnvironBuilder

from flask_jerb import Jerb

CASES = ("no query", "three reads", "write and commit", "app context")
ROUNDS, CALLS = 60, 20


def make_app(with_jerb):
    app = Flask(__name__)
    app.config.update(SQLALCHEMY_DATABASE_URI="sqlite://", TESTING=True)
    db = SQLAlchemy(app)
    if with_jerb:
        Jerb(app)

    class User(db.Model):
        id = db.Column(db.Integer, primary_key=True)
        visits = db.Column(db.Integer, default=0)

    @app.get("/<case>")
    def view(case):
        if case == "three reads":
            for _ in range(3):
                db.session.scalars(sa.select(User)).all()
        elif case == "write and commit":
            db.session.get(User, 1).visits += 1
            db.session.commit()
        return "ok"

    with app.app_context():
        db.create_all()
        db.session.add(User())
        db.session.commit()
    return app


def serve(with_jerb, pipe):
    app = make_app(with_jerb)
    while case := pipe.recv():
        environ = EnvironBuilder(f"/{case}").get_environ()
        started = time.process_time()
        for _ in range(CALLS):
            if case == "app context":
                with app.app_context():
                    pass
            else:
                list(app(dict(environ), lambda status, headers: None))
        pipe.send((time.process_time() - started) / CALLS * 1e6)


def main():
    pipes = []
    for with_jerb in (False, True, False):
        ours, theirs = multiprocessing.Pipe()
        multiprocessing.Process(target=serve, args=(with_jerb, theirs), daemon=True).start()
        pipes.append(ours)
    print(f"{'CPU time, µs':18}{'without':>9}{'with Jerb':>11}{'noise':>9}")
    for case in CASES:
        rounds = [[pipe.send(case) or pipe.recv() for pipe in pipes] for _ in range(ROUNDS)]
        plain = median(times[0] for times in rounds)
        jerb, noise = (median(times[n] / times[0] - 1 for times in rounds) for n in (1, 2))
        print(f"{case:18}{plain:9.1f}{jerb:+11.1%}{noise:+9.1%}")


if __name__ == "__main__":
    main()

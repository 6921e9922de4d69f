"""A folder in which to run an example as its reader would: real commands, and a browser."""

import re
from pathlib import Path

import requests

from tests.support.project import Project
from tests.support.waiting import wait_until

ROOT = Path(__file__).parents[2]
ENV = {"FLASK_RUN_PORT": "0", "PYTHONUNBUFFERED": "1", "no_proxy": "127.0.0.1"}


def terminal(folder):
    return Project(folder, config={})


def printed(command, pattern):
    """Wait for a running command to print something, and return the match."""

    def search():
        ended = command.process.poll() is not None
        match = re.search(pattern, command.output)
        assert match or not ended, command.output
        return match

    return wait_until(search, 60, f"{pattern!r} in the output")


def address_of(server):
    return printed(server, r"Running on (http://127\.0\.0\.1:\d+)")[1]


class Browser:
    def __init__(self, address):
        self._address = address
        self._cookies = {}

    def request(self, method, path, **options):
        with requests.Session() as session:
            session.trust_env = False
            response = session.request(
                method, self._address + path, cookies=self._cookies, timeout=60, **options
            )
            self._cookies |= session.cookies.get_dict()
        return response

    def get(self, path):
        return self.request("GET", path, allow_redirects=False)

    def post(self, path, **fields):
        return self.request("POST", path, data=fields, allow_redirects=False)

    def submit(self, path, **fields):
        """Post with the CSRF token that the app's forms carry."""
        token = re.search(r'name="csrf_token"[^>]* value="([^"]+)"', self.get("/login").text)[1]
        return self.post(path, csrf_token=token, **fields)

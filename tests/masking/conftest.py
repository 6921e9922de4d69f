import pytest

from tests.cli.commands import every_command
from tests.dashboard.shop import API, PAGES, paths_of

CHANGING_COMMANDS = {
    *("cancel", "cleanup", "delete", "dev", "disable", "emit", "enable", "enqueue", "fire"),
    *("pause", "resume", "retry", "setup", "tick", "worker"),
}


@pytest.fixture
def get(app, jerb):
    app.register_blueprint(jerb.dashboard(authorize=lambda: True), url_prefix="/jerb")

    def get(path):
        response = app.test_client().get(f"/jerb/{path}")
        assert response.status_code == 200
        return response.text

    return get


@pytest.fixture
def cli(app, jerb):
    def cli(*words, exit_code=0):
        result = app.test_cli_runner().invoke(args=["jerb", *words])
        assert result.exit_code == exit_code, result.output
        return result.output

    return cli


@pytest.fixture
def shown(app, get, caplog):
    """Everything that the pages, the API, the command line and the log say about a job."""

    def shown(job):
        outputs = []
        # Health and status report a store without workers as a problem, which is no crash.
        for path in (*PAGES, *API, *paths_of(job)):
            response = app.test_client().get(f"/jerb/{path}")
            assert response.status_code in (200, 503), path
            outputs.append(response.text)
        for words in reading_commands(job):
            result = app.test_cli_runner().invoke(args=["jerb", *words], catch_exceptions=False)
            assert result.exit_code in (0, 1) and not result.output.startswith("Error"), words
            outputs.append(result.output)
        return "\n".join([*outputs, caplog.text])

    return shown


def reading_commands(job):
    """Each command that only reads, in each of its formats. A new one counts as reading."""
    for path, command in every_command().items():
        if path.split()[-1] not in CHANGING_COMMANDS:
            words = [*path.split(), *(job.id for param in command.params if param.name == "id")]
            yield words
            if any("--json" in param.opts for param in command.params):
                yield [*words, "--json"]

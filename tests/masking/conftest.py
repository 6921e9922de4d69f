import pytest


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
def shown(get, cli, caplog):
    """Everything that the pages, the API, the command line and the log say about a job."""

    def shown(job):
        paths = ["jobs", "failures", f"jobs/{job.id}"]
        outputs = [get(prefix + path) for path in paths for prefix in ("", "api/")]
        outputs.append(get(f"api/jobs/{job.id}/logs"))
        for words in (["jobs"], ["show", job.id], ["logs", job.id]):
            outputs += [cli(*words), cli(*words, "--json")]
        return "\n".join([*outputs, caplog.text])

    return shown

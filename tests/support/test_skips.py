import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
#: The key is the reason that each module gives.
SKIPS = {
    "in_a_test": "def test(): pytest.skip('in_a_test')",
    "in_a_fixture": "@pytest.fixture\ndef tool(): pytest.skip('in_a_fixture')\ndef test(tool): ...",
    "by_a_mark": "@pytest.mark.skipif(True, reason='by_a_mark')\ndef test(): ...",
    "on_import": "pytest.importorskip('no_such_module', reason='on_import')",
    "known_bug": "@pytest.mark.xfail(reason='known_bug')\ndef test(): assert False",
}


def run(folder, modules, *options):
    for name, source in modules.items():
        (folder / f"test_{name}.py").write_text(f"import pytest\n{source}\n")
    command = [sys.executable, "-m", "pytest", "-p", "tests.support.skips", *options, folder]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def test_every_kind_of_skip_fails_with_no_skips(tmp_path):
    result = run(tmp_path, SKIPS, "--no-skips", "--continue-on-collection-errors")
    assert result.returncode == pytest.ExitCode.TESTS_FAILED
    assert " 2 failed, 3 errors in " in result.stdout
    for reason in SKIPS:
        assert f" {reason}\n" in result.stdout


def test_the_summary_says_what_did_not_run_and_why(tmp_path):
    marked = "@pytest.mark.only_if({}, reason='Not today.')\ndef test(): assert {}".format
    modules = {
        "false": marked(False, False),
        "false_function": marked("lambda config: config.getoption('no_skips')", False),
        "true": marked(True, True),
        "skips": SKIPS["in_a_test"],
    }
    result = run(tmp_path, modules, "-n", "1")
    assert "\n2 left out on purpose: Not today.\n1 skipped: in_a_test\n" in result.stdout
    assert " 1 passed, 1 skipped in " in result.stdout

"""`init_app` imports the commands in every process, so they must be cheap to import."""

import subprocess
import sys

PROGRAM = """
import sys
from flask import Flask

loaded_by_flask = set(sys.modules)
from flask_jerb import Jerb

Jerb(Flask("shop", instance_path=sys.argv[1]))
print(*sys.modules.keys() - loaded_by_flask)
"""


def test_init_app_imports_no_command_and_no_library_but_msgspec(tmp_path):
    command = [sys.executable, "-c", PROGRAM, str(tmp_path)]
    modules = set(subprocess.check_output(command, text=True).split())
    assert {name for name in modules if ".cli." in name} == {"flask_jerb.cli.common"}
    assert not modules & {"flask_jerb.steps", "flask_jerb.worker", "flask_jerb.dashboard"}
    packages = {name.partition(".")[0] for name in modules} - sys.stdlib_module_names
    # The standard library also loads a module that is named after the platform.
    libraries = {name for name in packages if not name.startswith("_sysconfigdata")}
    # msgspec imports typing_extensions if it is installed.
    assert libraries - {"typing_extensions"} == {"flask_jerb", "msgspec"}

import shutil
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

ROOT = Path(__file__).parents[1]


def test_the_wheel_that_the_sdist_gives_holds_every_file(tmp_path):
    package = tmp_path / "flask_jerb"
    shutil.copytree(ROOT / "flask_jerb", package, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path)
    files = {str(path.relative_to(tmp_path)) for path in package.rglob("*") if path.is_file()}

    subprocess.run([sys.executable, "-m", "build", "--no-isolation"], cwd=tmp_path, check=True)

    with ZipFile(next(tmp_path.glob("dist/*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == files

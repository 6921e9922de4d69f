"""The libraries that setup.cfg declares, compared with those that the package imports."""

import configparser
import sys
from importlib import metadata
from pathlib import Path

import grimp
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

#: The project is built on these. None may be dropped, made optional or replaced by its own code.
FOUNDATIONS = ["flask", "flask-sqlalchemy", "sqlalchemy", "redis", "croniter", "gevent", "blinker"]
#: The extras that are for working on Jerb, and not for using it.
DEVELOPMENT = {"dev", "libraries", "docs"}
#: Each of these is imported only by these modules, which run only where the library is present.
UNDECLARED = {
    "alembic": ("flask_jerb.compat.alembic", "flask_jerb.integrations.alembic"),
    "annotationlib": "flask_jerb.codec.signatures",  # It is part of Python since 3.14.
    "pytest": "flask_jerb.stores.conformance",
}

SETUP = configparser.ConfigParser()
SETUP.read(Path(__file__).parents[1] / "setup.cfg")


def names(lines):
    """The names of the requirements that hold on every platform."""
    requirements = [Requirement(line) for line in lines if line]
    return {canonicalize_name(each.name) for each in requirements if each.marker is None}


REQUIRED = names(SETUP["options"]["install_requires"].splitlines())


@pytest.fixture(scope="module")
def imports():
    """Map each library to the modules that import it when they run."""
    graph = grimp.build_graph(
        "flask_jerb",
        include_external_packages=True,
        exclude_type_checking_imports=True,
        cache_dir=None,
    )
    libraries = {name.partition(".")[0] for name in graph.modules} - {"flask_jerb"}
    return {
        library: graph.find_modules_that_directly_import(library)
        for library in libraries - sys.stdlib_module_names
    }


@pytest.mark.parametrize("name", FOUNDATIONS)
def test_a_foundation_is_required_and_imported(name, imports):
    assert name in REQUIRED
    assert name.replace("-", "_") in imports


def test_every_imported_library_is_declared(imports):
    declared = set(REQUIRED)
    for extra, text in SETUP["options.extras_require"].items():
        if extra not in DEVELOPMENT:
            declared |= names(text.splitlines())
    # Flask's own libraries, such as Click, are part of its interface, as greenlet is of gevent's.
    declared |= names(metadata.requires("flask")) | {"greenlet"}

    distributions = metadata.packages_distributions()
    undeclared = [
        f"{module} imports {library}"
        for library, modules in imports.items()
        if declared.isdisjoint(map(canonicalize_name, distributions.get(library, [])))
        for module in modules
        if not (library in UNDECLARED and module.startswith(UNDECLARED[library]))
    ]
    assert undeclared == []

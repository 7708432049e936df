"""pyproject.toml declares each library that the package imports, and no other."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
#: These functions import the module that their first argument names.
IMPORTING_FUNCTIONS = {"require", "import_module"}
DEVELOPMENT_EXTRAS = {"test", "lint"}
#: Skewlight gets this library's objects from users' pickles, and need not import it.
UNPICKLED = {"scikit-learn"}


def imported_modules(node):
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom) and not node.level:
        return [node.module]
    if isinstance(node, ast.Call) and node.args and isinstance(node.args[0], ast.Constant):
        function = ast.unparse(node.func).rpartition(".")[2]
        return [node.args[0].value] if function in IMPORTING_FUNCTIONS else []
    return []


def users_requirements():
    """All that a user can install: the dependencies and the extras, on this platform."""
    lines = list(PROJECT["dependencies"])
    for extra, extra_lines in PROJECT["optional-dependencies"].items():
        if extra not in DEVELOPMENT_EXTRAS:
            lines += extra_lines
    return [
        requirement
        for requirement in map(Requirement, lines)
        if not requirement.marker or requirement.marker.evaluate()
    ]


@pytest.fixture(scope="module")
def declared():
    return {canonicalize_name(requirement.name) for requirement in users_requirements()}


@pytest.fixture(scope="module")
def imported():
    """For each library that the package imports, the distributions that provide it."""
    libraries = {
        module.partition(".")[0]
        for path in (ROOT / "skewlight").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        for module in imported_modules(node)
    }
    providers = packages_distributions()
    return {
        library: set(map(canonicalize_name, providers.get(library, [library])))
        for library in libraries - sys.stdlib_module_names - {"skewlight"}
    }


def test_all_that_is_imported_is_declared(declared, imported):
    assert [library for library, providers in imported.items() if not providers & declared] == []


def test_all_that_is_declared_is_imported(declared, imported):
    assert declared.difference(UNPICKLED, *imported.values()) == set()


def test_the_pinned_versions_are_within_the_bounds():
    lines = (ROOT / "constraints.txt").read_text("utf-8").splitlines()
    pins = [Requirement(line) for line in lines if line and not line.startswith("#")]
    for requirement in users_requirements():
        for pin in pins:
            if canonicalize_name(pin.name) == canonicalize_name(requirement.name):
                (pinned,) = pin.specifier
                assert pinned.version in requirement.specifier, pin

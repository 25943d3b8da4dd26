"""The declared dependencies: complete, and compatible with dagster-postgres."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions, version
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
SOURCE_FILES = [
    path
    for package in ("tastemap", "assets", "pipelines", "warehouse")
    for path in (ROOT / package).rglob("*.py")
]
# Dask's extra installs `distributed`. psycopg2 is imported only if the user's URL selects it.
INDIRECT_MODULES = {"distributed", "psycopg2"}


def parse_requirements():
    extras = [lines for name, lines in PROJECT["optional-dependencies"].items() if name != "test"]
    lines = [line for group in (PROJECT["dependencies"], *extras) for line in group]
    return {canonicalize_name(entry.name): entry for entry in map(Requirement, lines)}


def find_imported_modules(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module.partition(".")[0]


@pytest.mark.slow
def test_every_imported_package_is_declared():
    declared = parse_requirements()
    distributions = packages_distributions()
    imported = {module for path in SOURCE_FILES for module in find_imported_modules(path)}
    undeclared = {
        module
        for module in imported - {"tastemap", *sys.stdlib_module_names, *INDIRECT_MODULES}
        if not any(canonicalize_name(name) in declared for name in distributions.get(module, ()))
    }
    assert undeclared == set()


def test_no_text_installs_tastemap_from_an_index():
    paths = [*SOURCE_FILES, *ROOT.glob("docs/*.md"), ROOT / "README.md"]
    pattern = re.compile(r"pip install\W+tastemap|tastemap\[")
    assert [path.name for path in paths if pattern.search(path.read_text("utf-8"))] == []


@pytest.mark.slow
def test_dagster_postgres_works_with_its_default_configuration(postgres, tmp_path):
    import dagster as dg

    @dg.asset
    def numbers():
        return dg.MaterializeResult()

    assert version("sqlalchemy") in parse_requirements()["sqlalchemy"].specifier
    storage = {"postgres": {"postgres_url": postgres.url_with_password}}
    with dg.DagsterInstance.local_temp(str(tmp_path), overrides={"storage": storage}) as instance:
        assert dg.materialize([numbers], instance=instance).success
    assert postgres.execute("select status from runs") == [("SUCCESS",)]

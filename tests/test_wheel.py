"""What an installation gets, which a checkout hides: only the packaged files and the declared libraries."""

import ast
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

from pillgate.cli.output import train_extra
from pillgate.core.errors import BadInput, extra_cure

PROJECT = Path(__file__).parents[1]


def test_the_wheel_holds_every_file_of_the_package(tmp_path):
    source = tmp_path / "source"
    shutil.copytree(PROJECT / "pillgate", source / "pillgate", ignore=shutil.ignore_patterns("__pycache__"))
    files = {str(path.relative_to(source)) for path in source.rglob("*") if path.is_file()}
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(PROJECT / name, source)
    build = f"from setuptools.build_meta import build_wheel; build_wheel({str(tmp_path)!r})"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    with zipfile.ZipFile(*tmp_path.glob("*.whl")) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == files


def test_every_imported_library_is_declared():
    project = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]
    extras = [
        one for name, extra in project["optional-dependencies"].items() if name != "dev" for one in extra
    ]
    declared = {re.match(r"[\w-]+", one)[0] for one in project["dependencies"] + extras}
    imported = set()
    for path in (PROJECT / "pillgate").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                imported |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                imported.add(node.module)
    libraries = {name.partition(".")[0] for name in imported} - sys.stdlib_module_names - {"pillgate"}
    providers = packages_distributions()
    undeclared = {
        library
        for library in libraries
        if not declared & {name.lower().replace("_", "-") for name in providers.get(library, [library])}
    }
    assert undeclared == set()


def test_the_cure_for_a_missing_extra_says_how_to_install_it():
    with pytest.raises(BadInput, match="needs torch") as refusal, train_extra():
        raise ModuleNotFoundError(name="torch")
    assert str(refusal.value).endswith(extra_cure("train"))

"""Installs the oldest release of each dependency that pyproject.toml allows, and runs on those."""

import os
import subprocess
import sys
import sysconfig
import tomllib
from importlib.metadata import distributions, version

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version
from support.job import ROOT

_NOT_FOR_USERS = {"benchmarks", "dev", "examples"}
#: A whole run, the server, mail and MLflow, and the tests that older releases are known to fail.
TESTS = [
    "tests/components/conclude/test_conclude.py::test_mail_keeps_line_breaks_and_angle_brackets",
    "tests/core/serving/test_model_server.py::test_the_scores_are_those_of_predict",
    "tests/core/io/test_times.py::test_a_placeholder_in_text_is_missing_and_counted",
    "tests/core/tracking/test_mlflow.py::test_the_alias_belongs_to_one_store",
    "tests/end_to_end/test_same_score.py::test_set_adds_to_the_models_missing_markers",
]


def floors():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    lines = list(project["dependencies"])
    for extra, extra_lines in project["optional-dependencies"].items():
        if extra not in _NOT_FOR_USERS:
            lines += extra_lines
    return {
        requirement.name: Version(limit.version)
        for requirement in map(Requirement, lines)
        for limit in requirement.specifier
        if limit.operator == ">="
    }


def install(requirements, folder):
    """Without --no-deps, pip would fill the folder with the newest of everything else."""
    command = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"]
    command += ["--only-binary=:all:", f"--target={folder}", *requirements]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def unmet_requirements(folder):
    """Returns what the packages in the folder require, and neither it nor the venv has."""
    packages = list(distributions(path=[str(folder)]))
    # Not sys.path, to which setuptools adds its vendored packages once it is imported.
    in_venv = distributions(path=[sysconfig.get_path("purelib")])
    versions = {canonicalize_name(each.name): each.version for each in [*in_venv, *packages]}
    unmet = []
    for line in (line for package in packages for line in package.requires or []):
        requirement = Requirement(line)
        if requirement.marker and not requirement.marker.evaluate({"extra": ""}):
            continue
        found = versions.get(canonicalize_name(requirement.name))
        if found is None or not requirement.specifier.contains(found):
            unmet.append(requirement)
    return unmet


def install_floors(folder):
    older = {name: floor for name, floor in floors().items() if floor != installed(name)}
    assert "torch" not in older, "constraints.txt should pin torch's floor, as it is so large"
    install([f"{name}=={floor}" for name, floor in older.items()], folder)
    while unmet := unmet_requirements(folder):
        names = {canonicalize_name(package.name) for package in distributions(path=[str(folder)])}
        clashes = [str(item) for item in unmet if canonicalize_name(item.name) in names | {"torch"}]
        assert not clashes, "the floors cannot be installed together"
        install(map(str, unmet), folder)
    return older


def installed(name):
    return Version(Version(version(name)).public)


@pytest.mark.slow
def test_the_oldest_dependencies_work(tmp_path):
    older = install_floors(tmp_path / "floors")
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "floors")}

    def run(*arguments):
        command = [sys.executable, *arguments]
        done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-5000:] + done.stderr
        return done.stdout

    assert Version(run("-c", "import pyarrow; print(pyarrow.__version__)")) == older["pyarrow"]
    run("-m", "pytest", "-q", "--tb=short", f"--basetemp={tmp_path}/runs", *TESTS)

"""The package as it is shipped."""

import ast
import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
from importlib.metadata import packages_distributions
from importlib.util import resolve_name

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from support.job import ROOT

LAYERS = ["core", "components", "pipelines", "cli"]
#: From the bottom up. The modules directly in core/ come below all of these. A dotted name is a
#: part of a package that lies at another height than the rest of it.
CORE_PACKAGES = [
    "nn.networks",
    "spec",
    "store",
    "io",
    "examples.views",
    "examples.windows",
    "metrics",
    "tasks",
    "features",
    "examples",
    "nn",
    "evaluation",
    "checks",
    "inference",
    "training",
    "runs",
    "registry",
    "splitting",
    "gate",
    "export",
    "report",
    "serving",
    "tracking",
    "cleanup",
    "scoring",
]


def imports():
    for layer in LAYERS:
        for file in (ROOT / layer).rglob("*.py"):
            parts = file.relative_to(ROOT).parts
            package = ".".join(["userfold", *parts[:-1]])
            for node in ast.walk(ast.parse(file.read_text())):
                if isinstance(node, ast.ImportFrom):
                    module = resolve_name("." * node.level + (node.module or ""), package)
                    yield from ((parts, f"{module}.{alias.name}") for alias in node.names)
                elif isinstance(node, ast.Import):
                    yield from ((parts, alias.name) for alias in node.names)


def test_folders_import_only_downward_and_steps_not_each_other():
    for file, module in imports():
        top, layer, step, *_ = [*module.split("."), "", ""]
        if top == "kfp":
            assert file[0] == "pipelines" or file[-1] == "component.py", file
        if top == "userfold":
            assert LAYERS.index(layer) <= LAYERS.index(file[0]), (file, module)
            if layer == file[0] == "components" and step != "run_step":
                assert step == file[1], (file, module)


def test_the_packages_of_core_import_in_one_direction():
    def level(parts):
        if not (ROOT / "core" / parts[0]).is_dir():
            return -1
        name = ".".join(parts) + "."
        packages = [package for package in CORE_PACKAGES if name.startswith(f"{package}.")]
        return CORE_PACKAGES.index(max(packages, key=len))

    for file, module in imports():
        is_public_api = file == ("core", "__init__.py")
        # The spec asks each task which settings and metrics it has.
        asks_tasks = file == ("core", "spec", "columns.py") and ".core.tasks." in module
        is_exempt = is_public_api or asks_tasks
        if file[0] == "core" and module.startswith("userfold.core.") and not is_exempt:
            assert level(module.split(".")[2:]) <= level(file[1:]), (file, module)


def test_the_source_uses_no_mocks():
    assert not [file for file, module in imports() if module.startswith("unittest")]


def test_compiled_yaml_freezes_only_the_entry_point():
    files = [*ROOT.glob("pipelines/*.yaml"), *ROOT.glob("components/*/component.yaml")]
    texts = [file.read_text() for file in (*files, *ROOT.glob("components/*/component.py"))]
    named = {name for text in texts for name in re.findall(r"from (userfold[\w.]*)", text)}
    assert named == {"userfold.components"}


@pytest.mark.slow
def test_a_wheel_works_outside_the_checkout(tmp_path):
    def run(*command):
        return subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True)

    source = tmp_path / "source"
    shutil.copytree(
        ROOT, source, ignore=shutil.ignore_patterns(".*", "build", "*.egg-info", "data")
    )
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", "dist", source)
    shutil.rmtree(source)
    run(sys.executable, "-m", "venv", "--without-pip", "new env")
    python, command = tmp_path / "new env/bin/python", tmp_path / "new env/bin/userfold"
    wheel = next((tmp_path / "dist").iterdir())
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", wheel)
    # Borrows the dependencies. A path entry does not activate the editable install among them.
    packages = next((tmp_path / "new env/lib").glob("*/site-packages"))
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    assert str(packages) in run(python, "-c", "import userfold.core as c; print(c)").stdout

    assert "Promoted demo@1" in run(command, "demo").stdout
    run(command, "compile", "userfold-demo/spec.yaml", "-o", "pipeline.yaml")
    assert "exec-train" in (tmp_path / "pipeline.yaml").read_text()


def test_every_imported_package_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    requirements = project["dependencies"] + extras["delta"] + extras["federated"]
    requirements += extras["mlflow"] + extras["tune"] + extras["ray"]
    requirements += extras["sql"] + extras["mongodb"] + extras["lmdb"]
    declared = {canonicalize_name(Requirement(text).name) for text in requirements}
    owners = packages_distributions()
    for file, module in imports():
        top = module.partition(".")[0]
        if top != "userfold" and top not in sys.stdlib_module_names:
            assert declared & set(map(canonicalize_name, owners[top])), (file, module)

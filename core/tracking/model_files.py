"""Writes a version as an MLflow `pyfunc` model, which pickles nothing and brings its own code.

userfold is not on a package index, so a model that asked pip for that name could get anything.
"""

import json
import platform
import zipfile
from importlib.metadata import version as installed_version
from pathlib import Path

import yaml

from ..registry.records import Version
from ..spec.shaping import SHAPING_KEYS
from ..store import Store

#: What scoring imports. The store's clients are for models that read other tables from a bucket.
_PACKAGES = [
    "botocore",
    "minio",
    "mlflow-skinny",  # the full package caps pandas and pyarrow
    "numpy",
    "onnxruntime",
    "pandas",
    "pyarrow",
    "pydantic",
    "pyyaml",
    "safetensors",
    "urllib3",
]
_LOADER = '''\
"""Loads the model with the installed userfold, or else with the copy beside this file."""

import sys
from importlib.util import find_spec
from pathlib import Path

if find_spec("userfold") is None:
    sys.path.append(str(Path(__file__).with_name("userfold.zip")))

from userfold.core.tracking.pyfunc import _load_pyfunc
'''


def write_model(store: Store, version: Version, folder: Path) -> None:
    for entry in store.list(version.bundle):
        name = entry.path.removeprefix(f"{version.bundle}/")  # a fold's files are in a folder
        file = folder / "bundle" / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(store.read_verified(entry.path, version.checksums.get(name)))
    _write_code(folder / "code")
    needs_torch = version.spec["data"].get("samples")
    tables = [version.spec["data"], *(version.spec.get("history") or {}).get("logs", [])]
    packages = [*_PACKAGES, "torch"] if needs_torch else [*_PACKAGES]
    if any(table.get(key) for table in tables for key in SHAPING_KEYS):
        packages.append("duckdb")
    _write_environment(folder, packages)
    flavor = {
        "loader_module": "userfold_loader",
        "code": "code",
        "data": "bundle",
        "env": {"conda": "conda.yaml", "virtualenv": "python_env.yaml"},
        "python_version": platform.python_version(),
    }
    # MLflow passes on only the parameters that a signature declares.
    parameters = [{"name": "as_of", "type": "string", "default": "", "shape": None}]
    signature = {"inputs": None, "outputs": None, "params": json.dumps(parameters)}
    description = {"flavors": {"python_function": flavor}, "signature": signature}
    (folder / "MLmodel").write_text(yaml.safe_dump(description))


def _write_code(folder: Path) -> None:
    """The code is one archive, because MLflow makes a request for each file."""
    folder.mkdir()
    (folder / "userfold_loader.py").write_text(_LOADER)
    core = Path(__file__).parents[1]
    with zipfile.ZipFile(folder / "userfold.zip", "w", strict_timestamps=False) as archive:
        archive.writestr("userfold/__init__.py", "")
        for file in sorted(core.rglob("*.py")):
            archive.write(file, f"userfold/core/{file.relative_to(core)}", zipfile.ZIP_DEFLATED)


def _write_environment(folder: Path, packages: list[str]) -> None:
    # A local version such as +cpu names a build that the usual index does not have.
    requirements = [f"{name}=={installed_version(name).partition('+')[0]}" for name in packages]
    (folder / "requirements.txt").write_text("\n".join(requirements) + "\n")
    python = platform.python_version()
    virtualenv = {
        "python": python,
        "build_dependencies": ["pip"],
        "dependencies": ["-r requirements.txt"],
    }
    (folder / "python_env.yaml").write_text(yaml.safe_dump(virtualenv))
    conda = {
        "name": "userfold-model",
        "channels": ["conda-forge"],
        "dependencies": [f"python={python}", "pip", {"pip": requirements}],
    }
    (folder / "conda.yaml").write_text(yaml.safe_dump(conda))

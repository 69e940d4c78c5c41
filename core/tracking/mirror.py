"""Decides whether to talk to MLflow, and turns whatever goes wrong there into a warning."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import TYPE_CHECKING

from ..documents import STORED
from ..environment import with_variables
from ..errors import Failure
from ..registry.versions import Registry
from ..runs.run import Run
from ..spec.operations import Mlflow

if TYPE_CHECKING:
    from .client import MlflowMirror

#: By default, MLflow would retry a dead server for minutes, and print to standard output.
_DEFAULT_VARIABLES = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    "AWS_EC2_METADATA_DISABLED": "true",  # as for the store, if artifacts go to a bucket
}


def mirror_run(registry: Registry, run: Run, outcome: str, reason: str) -> list[str]:
    """Logs a run. It also catches up with any promotion that MLflow has missed."""
    spec = run.snapshot.spec

    def mirror(mlflow: "MlflowMirror") -> None:
        try:
            mlflow.log_run(run, outcome, reason)
        finally:  # the alias matters more than the log
            if not spec.is_trial:
                mlflow.follow_live_version()

    return _with_mlflow(registry, spec.mlflow, mirror)


def mirror_live_version(registry: Registry) -> list[str]:
    """Moves the alias after a promotion or rollback, with the newest version's settings."""
    versions = filter(None, map(registry.readable_version, reversed(registry.numbers())))
    newest = next(versions, None)
    settings = Mlflow.model_validate(
        newest.spec.get("mlflow", {}) if newest else {}, context=STORED
    )
    return _with_mlflow(registry, settings, lambda mlflow: mlflow.follow_live_version())


def _with_mlflow(
    registry: Registry, settings: Mlflow, work: Callable[["MlflowMirror"], None]
) -> list[str]:
    uri = settings.uri or os.environ.get("MLFLOW_TRACKING_URI")
    if not uri or not settings.enabled:
        return []
    if find_spec("mlflow") is None:
        return [
            "Nothing was sent to MLflow, because it is not installed. Install userfold[mlflow]."
        ]
    try:
        with _variables(uri):
            from .client import MlflowMirror

            work(MlflowMirror(uri, settings, registry))
    except Failure as error:
        return [f"MLflow's alias was not moved. {error}"]
    except Exception as error:  # MLflow passes on the errors of whatever stores its artifacts
        cause = re.sub(r"(?<=://)[^/\s]*@", "", str(error)).partition("\n")[0][:300]
        return [f"MLflow was not updated, and the next run will move its alias. {cause}"]
    return []


@contextmanager
def _variables(uri: str) -> Iterator[None]:
    changed = {name: value for name, value in _DEFAULT_VARIABLES.items() if name not in os.environ}
    # Older clients send artifacts to this variable's server, whichever they were given.
    changed["MLFLOW_TRACKING_URI"] = uri
    with with_variables(changed):
        yield

"""Defines every message between the server and a site. Nothing else leaves a site."""

from typing import Any, Literal, TypeVar

from pydantic import ConfigDict

from ...core.documents import Document
from ...core.evaluation.results import TargetEvaluation
from ...core.features.schema import FeatureSchema
from ...core.io.column_types.type_inference import ColumnType
from ...core.io.stats import ColumnStats
from ...core.spec import Spec
from ...core.spec.columns import Kind
from ...core.spec.model import Model
from ...core.spec.train import Train

DocumentT = TypeVar("DocumentT", bound=Document)

#: A payload holds one JSON document, and any files by name, such as weights or a bundle's files.
Payload = dict[str, bytes]
WEIGHTS_KEY = "weights"
_DOCUMENT_KEY = "document"


class Request(Document):
    """Asks a site to do one action. Each action reads only the fields that it needs."""

    action: Literal[
        "describe", "sum_labels", "fit", "validate", "evaluate", "check_parity", "shut_down"
    ]
    feature_schema: FeatureSchema | None = None
    model: Model | None = None
    train: Train | None = None
    round_number: int = 0
    learning_rate: float = 0
    versions: list[str] = []  # the bundles that are sent with `evaluate`
    run_failed: bool = False  # sent with `shut_down`


class SiteDescription(Document):
    """Answers `describe` with the site's settings and the statistics of its data."""

    name: str
    code_version: str
    shared_settings: dict[str, Any]
    data_digest: str  # changes when the site's data does
    sizes: dict[str, tuple[int, int]]  # each split's users and rows
    dropped: dict[str, int]
    kinds: dict[str, Kind]
    types: dict[str, ColumnType]
    cell_formats: dict[str, str]  # decimal marks and date orders
    stats: dict[str, ColumnStats]


class _NumericResponse(Document):
    """Keeps infinities and NaN in its JSON, because a loss may diverge."""

    model_config = ConfigDict(ser_json_inf_nan="constants")


class LabelTotals(_NumericResponse):
    """Answers `sum_labels` with the sums of the site's training labels."""

    totals: list[float]


class FitResponse(_NumericResponse):
    """Answers `fit`. The trained weights are sent beside it."""

    examples: int
    loss: float


class ValidationResponse(_NumericResponse):
    """Answers `validate` with the metrics on the site's validation users."""

    examples: int
    metrics: dict[str, float]


class EvaluationResponse(Document):
    """Answers `evaluate` with the scores on the site's test users."""

    targets: dict[str, TargetEvaluation]  # without curves, or slices of few users
    incomparable: str  # why the live model could not be scored, or empty
    warnings: tuple[str, ...] = ()


class ParityResponse(_NumericResponse):
    """Answers `check_parity` with how far ONNX and torch differ on the site's rows."""

    rows_checked: int
    largest_difference: float


def shared_settings(spec: Spec) -> dict[str, Any]:
    """Returns the settings that must be the same everywhere, as they decide what a site sends."""
    sections = {"name", "features", "targets", "score", "window", "split", "evaluate"}
    settings = spec.without_ids().model_dump(mode="json", include=sections)
    column_roles = spec.data.model_dump(include={"user", "time", "sequence", "weight", "veto"})
    for role, column in column_roles.items():
        settings[f"data.{role}"] = column
    return settings


def to_payload(document: Document, files: Payload | None = None) -> Payload:
    return {_DOCUMENT_KEY: document.model_dump_json().encode(), **(files or {})}


def from_payload(payload: Payload, document_type: type[DocumentT], source: str) -> DocumentT:
    """Parses the payload's document. `source` names it in an error message."""
    return document_type.from_bytes(payload[_DOCUMENT_KEY], source)

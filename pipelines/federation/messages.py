"""All that passes between the server and a site. What is not here does not leave a site."""

from typing import Annotated, Any, Literal

from pydantic import ConfigDict

from ...core.documents import Document, stored_as
from ...core.evaluation.results import TargetEvaluation
from ...core.features.schema import FeatureSchema
from ...core.features.stats import ColumnStats
from ...core.spec import Spec
from ...core.spec.columns import Kind
from ...core.spec.model import Model
from ...core.spec.train import Train
from ...core.tables.type_inference import ColumnType

#: A JSON document under DOCUMENT, and files by name: weights, or a bundle's.
Payload = dict[str, bytes]
DOCUMENT = "document"


class Request(Document):
    action: Literal["describe", "total", "fit", "test", "judge", "check", "leave"]
    feature_schema: Annotated[FeatureSchema | None, stored_as("layout")] = None
    model: Model | None = None
    train: Train | None = None
    number: int = 0
    rate: float = 0
    failed: bool = False  # on leaving: the run did


class Description(Document):
    name: str
    code: str
    terms: dict[str, Any]
    digest: str  # changes when the site's data does
    sizes: dict[str, tuple[int, int]]  # each split's users and rows
    dropped: dict[str, int]
    kinds: dict[str, Kind]
    types: dict[str, ColumnType]
    readings: dict[str, str]  # decimal marks and date orders
    stats: dict[str, ColumnStats]


class Figures(Document):
    model_config = ConfigDict(ser_json_inf_nan="constants")  # a loss may diverge

    examples: int = 0
    values: dict[str, float] = {}
    totals: list[float] = []


class Judgement(Document):
    targets: dict[str, TargetEvaluation]  # without curves, or slices of few users
    incomparable: str


def terms_of(spec: Spec) -> dict[str, Any]:
    """What a site's own spec must agree on, because it decides what the site tells."""
    terms = spec.without_ids().model_dump(
        mode="json", include={"name", "features", "targets", "score", "window", "split", "evaluate"}
    )
    roles = {"user", "time", "sequence", "weight", "veto"}
    return terms | {f"data.{k}": v for k, v in spec.data.model_dump(include=roles).items()}


def packed(document: Document, files: Payload | None = None) -> Payload:
    return {DOCUMENT: document.model_dump_json().encode(), **(files or {})}

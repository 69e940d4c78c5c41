"""Answers the server's requests at a site.

Flower starts a new process for each request, so all state is kept on disk.
"""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ...components import train  # noqa: F401  # it must be imported before torch
from ...core.checks.findings import explain_stop
from ...core.documents import Document, checksum
from ...core.errors import Failure, InputError
from ...core.evaluation.results import TargetEvaluation
from ...core.features.parse_options import ParseOptions
from ...core.features.schema_fitting import label_totals
from ...core.features.selection import select_features
from ...core.features.summaries import summarise
from ...core.inference.bundle import Bundle
from ...core.io.shaping.definition import Shaping
from ...core.io.stats import QUANTILE_LEVELS, ColumnStats
from ...core.plugins import add_import_path
from ...core.runs.outputs.split_reader import Splits
from ...core.runs.outputs.splits import SplitsOutput
from ...core.runs.run import Run
from ...core.runs.steps import code_version
from ...core.spec import Spec
from ...core.spec.schema import is_safe_name
from ...core.store import Store, open_store
from .messages import (
    WEIGHTS_KEY,
    EvaluationResponse,
    FitResponse,
    LabelTotals,
    ParityResponse,
    Payload,
    Request,
    SiteDescription,
    ValidationResponse,
    from_payload,
    shared_settings,
    to_payload,
)

if TYPE_CHECKING:
    from ...core.nn.examples import Examples
    from ...core.training.federated.client import Client

DONE_FILE = "done"  # in the scratch folder; a site creates it when the run is over
_RUN_ID_FILE = "run"  # in the scratch folder; it names the local run that split the data
_VALUES_BETWEEN_QUANTILES = 10

# Each method imports what it needs, because most messages need neither torch nor kfp.


class Site(Document):
    """Holds a site's settings, and does the work that needs its rows."""

    name: str
    spec: Spec
    store: str
    scratch: str

    def answer(self, payload: Payload) -> Payload:
        request = from_payload(payload, Request, "The server's request")
        add_import_path(self.spec.code)
        match request.action:
            case "describe":
                return self._describe()
            case "sum_labels":
                return self._sum_labels(request)
            case "fit":
                return self._fit(request, payload)
            case "validate":
                return self._validate(request, payload)
            case "evaluate":
                return self._evaluate(request, payload)
            case "check_parity":
                return self._check_parity(payload)
            case "shut_down":
                return self._shut_down(request)

    @cached_property
    def _splits(self) -> Splits:
        store = open_store(self.store)
        run = Run(store, self.spec.name, Path(self.scratch, _RUN_ID_FILE).read_text())
        output = run.last_output(SplitsOutput)
        assert output
        return Splits(store, output)

    def _describe(self) -> Payload:
        """Splits the site's users, and summarises its training rows."""
        from ..local_run.pipelines import run_pipeline

        run_id = run_pipeline(self.spec, self.store, until="split-by-user").run
        Path(self.scratch, _RUN_ID_FILE).write_text(run_id)
        columns = self._splits.columns()
        summary = self._splits.output.summary
        if summary.respelling:
            raise InputError(summary.respelling)
        if reason := explain_stop(summary.problems, self.spec, "Nothing was trained."):
            raise InputError(reason)
        kinds, _ = select_features(self.spec, columns)
        min_users = max(self.spec.features.min_count, 2)
        stats = summarise(self.spec, kinds, self._splits, min_users=min_users)
        cell_formats = {name: columns[name].cell_format for name in stats}
        description = SiteDescription(
            name=self.name,
            code_version=code_version(),
            shared_settings=shared_settings(self.spec),
            data_digest=self._splits.output.digest,
            sizes={name: (size.users, size.rows) for name, size in summary.splits.items()},
            dropped=summary.dropped,
            kinds=kinds,
            types={name: columns[name].type for name in stats},
            cell_formats={name: text for name, text in cell_formats.items() if text},
            stats=coarsen_stats(stats),
        )
        return to_payload(description)

    def _sum_labels(self, request: Request) -> Payload:
        assert request.feature_schema
        totals = label_totals(request.feature_schema, self._splits)
        return to_payload(LabelTotals(totals=totals.tolist()))

    def _load_client(self, request: Request, split: str) -> tuple["Client", "Examples"]:
        """Builds the model that the server asks for, and loads one split onto its device."""
        from ...core.nn.predictor import Predictor
        from ...core.training.dataset import ExampleLoader
        from ...core.training.devices import choose_device, prepare_process
        from ...core.training.federated.client import Client

        assert request.feature_schema and request.model and request.train
        local_settings = self.spec.train.model_dump(include={"device", "memory"})
        settings = request.train.model_copy(update=local_settings)
        spec = self.spec.model_copy(update={"train": settings, "model": request.model})
        unlisted_classes = set(spec.classes()) - set(self.spec.classes())
        if unlisted_classes:
            raise InputError(
                f"The server asks to run the class {unlisted_classes.pop()}, which this site's "
                "spec does not name. Add it to the spec to allow it."
            )
        prepare_process()
        device = choose_device(settings.device, 0)
        client = Client(Predictor(request.model, request.feature_schema).to(device), spec)
        loader = ExampleLoader(self._splits, request.feature_schema, spec)
        return client, loader.load_split(split, device)

    def _fit(self, request: Request, payload: Payload) -> Payload:
        from ...core.nn.tensor_files import read_tensors, write_tensors

        client, examples = self._load_client(request, "train")
        weights, _ = read_tensors(payload[WEIGHTS_KEY], "The server's weights")
        update = client.fit(
            self.name, examples, weights, request.round_number, request.learning_rate
        )
        response = FitResponse(examples=update.examples, loss=update.loss)
        return to_payload(response, {WEIGHTS_KEY: write_tensors(update.weights, {})})

    def _validate(self, request: Request, payload: Payload) -> Payload:
        from ...core.nn.tensor_files import read_tensors

        client, examples = self._load_client(request, "val")
        weights, _ = read_tensors(payload[WEIGHTS_KEY], "The server's weights")
        metrics = client.test(examples, weights)
        return to_payload(ValidationResponse(examples=examples.count, metrics=metrics))

    def _evaluate(self, request: Request, payload: Payload) -> Payload:
        from ...core.gate.evaluator import TrainedModel, score_models
        from ...core.nn.predictor import WEIGHTS_FILE, Predictor

        with _temporary_store(payload) as files:
            versions = {name: Bundle(files, name) for name in request.versions}
            candidate = Predictor.load(files, "candidate")
            settings = SiteParseOptions(self._splits.store, self.spec)
            shaping = self._splits.output.load_input(self._splits.store).inferred.shaping
            settings.remember(files.require(f"candidate/{WEIGHTS_FILE}"), shaping)
            for bundle in versions.values():
                bundle.parse_options = settings.recall(
                    bundle.read(WEIGHTS_FILE), bundle.parse_options
                )
            targets, incomparable, warnings = score_models(
                self._splits, self.spec, [TrainedModel(self._splits, candidate)], versions
            )
        for evaluation in targets.values():
            _remove_private_details(evaluation)
        response = EvaluationResponse(targets=targets, incomparable=incomparable, warnings=warnings)
        return to_payload(response)

    def _check_parity(self, payload: Payload) -> Payload:
        from ...core.export.parity import check_parity

        with _temporary_store(payload) as files:
            parity = check_parity(self._splits, files, "candidate")
        response = ParityResponse(
            rows_checked=parity.rows_checked, largest_difference=parity.largest_difference
        )
        return to_payload(response)

    def _shut_down(self, request: Request) -> Payload:
        if request.run_failed:
            raise Failure("The run failed on the server. See the server's log.")
        Path(self.scratch, DONE_FILE).touch()
        return to_payload(Document())


def _remove_private_details(evaluation: TargetEvaluation) -> None:
    """Removes the curves, the confusion matrix and the slices that have few users."""
    from ...core.gate.comparison import FEW_USERS

    evaluation.curves = {}
    evaluation.classes = []
    evaluation.confusion = []
    for column, slices in evaluation.slices.items():
        evaluation.slices[column] = {
            value: scores for value, scores in slices.items() if scores.users >= FEW_USERS
        }


@contextmanager
def _temporary_store(payload: Payload) -> Iterator[Store]:
    """Yields a temporary store with the payload's files, leaving out any with an unsafe path."""
    with tempfile.TemporaryDirectory(prefix="userfold-") as folder:
        files = open_store(folder)
        for path, content in payload.items():
            if all(map(is_safe_name, path.split("/"))):
                files.write(path, content)
        yield files


def coarsen_stats(stats: dict[str, ColumnStats]) -> dict[str, ColumnStats]:
    """Smooths the quantiles in place, where they would reveal the values of single users."""
    for column_stats in stats.values():
        if column_stats.quantiles:
            column_stats.quantiles = _coarsen_quantiles(column_stats.quantiles, column_stats.count)
    return stats


def _coarsen_quantiles(quantiles: list[float], value_count: int) -> list[float]:
    """Keeps only quantiles that have several values between them, and interpolates the rest."""
    last_index = len(QUANTILE_LEVELS) - 1
    interval_count = int(np.clip(value_count // _VALUES_BETWEEN_QUANTILES, 1, last_index))
    knots = np.linspace(0, last_index, interval_count + 1).round().astype(int)
    levels = np.array(QUANTILE_LEVELS)
    return np.interp(levels, levels[knots], np.array(quantiles)[knots]).tolist()


class SiteParseOptions:
    """Remembers the `data` settings with which this site's files were read for each model.

    A bundle has only the server's settings, but each site has its own, and may change them later.
    They are kept in the site's store, under the checksum of the model's weights.
    """

    def __init__(self, store: Store, spec: Spec) -> None:
        self._store = store
        self._spec = spec

    def remember(self, weights: bytes, shaping: Shaping | None = None) -> None:
        """Stores the present settings for a model that was just trained, unless it has some."""
        path = self._path(weights)
        if self._store.size(path) is None:
            settings = ParseOptions.model_validate(self._spec.data.model_dump())
            self._store.write(path, settings.with_shaping(shaping).to_bytes())

    def recall(self, weights: bytes, parse_options: ParseOptions) -> ParseOptions:
        """Returns a model's parse options at this site. A model that is new here gets today's."""
        data = self._spec.data
        remembered = self._store.find(self._path(weights), ParseOptions)
        if remembered is None:
            return parse_options.with_settings(data).with_shaping(Shaping.of(data))
        parse_options = parse_options.with_settings(remembered.data_settings(data.path))
        return parse_options.with_shaping(remembered.shaping)

    def _path(self, weights: bytes) -> str:
        return f"{self._spec.name}/site-readings/{checksum(weights)}.json"

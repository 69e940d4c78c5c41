"""Runs the pipeline's steps on the federation's server, with the sites doing all that needs rows.

The steps' own executors do the rest, so a federated run is checked, gated and recorded like any.
"""

import time
from collections import Counter
from typing import Protocol

import numpy as np

from ...components.compute_stats.executor import reuse_or_compute
from ...components.compute_stats.preflight import run_preflight
from ...components.evaluate.executor import reuse_or_evaluate
from ...components.export.executor import Candidate, decide_and_deploy, reuse_or_bundle
from ...components.snapshot.executor import begin_run
from ...components.split_by_user.executor import show_summary
from ...components.train.executor import TrainStep
from ...core.errors import Failure, InputError, first_few
from ...core.features.schema import FeatureSchema
from ...core.features.schema_fitting import fit_features, links_to_keep, with_links
from ...core.gate.decision import TestScores
from ...core.inference.bundle import Bundle
from ...core.io.column_types.type_inference import Column
from ...core.io.files import SourceFile
from ...core.io.stats import MAX_CLASSES, Stats
from ...core.nn.predictor import Predictor
from ...core.nn.tensor_files import read_tensors, write_tensors
from ...core.registry.snapshot import InputTables, take_snapshot
from ...core.runs.outputs.model import ModelOutput, ParityCheck
from ...core.runs.outputs.splits import SPLITS, SplitsOutput, SplitSummary, split_sizes
from ...core.runs.outputs.stats import NoSummary, StatsOutput
from ...core.runs.outputs.step_output import PendingOutput
from ...core.runs.run import Run
from ...core.runs.step_context import StepContext, running_step
from ...core.runs.steps import code_version
from ...core.runs.task import running_task
from ...core.spec import Spec
from ...core.spec.train import Train
from ...core.store import Store
from ...core.training.federated.client import Update, Weights
from .messages import (
    WEIGHTS_KEY,
    DocumentT,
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
from .pooling import pool_stats, pool_target

_MAX_VERSIONS_SENT = 4  # the live model and the best earlier ones
_DEFAULT_DEADLINE_SECONDS = 600.0


class Transport(Protocol):
    """Carries requests to the sites, and their responses back."""

    def wait_for_sites(self, describe_request: Payload) -> dict[str, Payload]:
        """Sends the request to each site as it joins, and returns all responses by site name."""
        ...

    def ask(self, names: list[str], payload: Payload, seconds: float) -> dict[str, Payload]:
        """Sends a request to the named sites, and returns the responses that came in time."""
        ...


class Sites:
    """Represents all sites that have joined the run."""

    def __init__(self, transport: Transport, names: list[str], settings: Train) -> None:
        assert settings.federated
        self.transport = transport
        self.names = sorted(names)
        self.settings = settings
        self.round_deadline = settings.federated.deadline or _DEFAULT_DEADLINE_SECONDS

    def gather(
        self, request: Request, response_type: type[DocumentT], files: Payload | None = None
    ) -> dict[str, DocumentT]:
        """Asks every site, and returns the responses by site name. At least one must answer."""
        # A round's deadline may be tight on purpose, and must not decide who evaluates the model.
        seconds = max(self.round_deadline, _DEFAULT_DEADLINE_SECONDS)
        payloads = self.transport.ask(self.names, to_payload(request, files), seconds)
        if not payloads:
            raise Failure(f"No site answered the {request.action!r} request. See the sites' logs.")
        return {
            name: from_payload(payloads[name], response_type, name) for name in sorted(payloads)
        }


class RemoteClients:
    """Gives the federated trainer the real sites in place of simulated clients."""

    def __init__(self, sites: Sites, predictor: Predictor) -> None:
        self._sites = sites
        self.names = sites.names
        self._fit_request = Request(
            action="fit",
            feature_schema=predictor.schema,
            model=predictor.model,
            train=sites.settings,
        )

    def fit(
        self, chosen: list[str], weights: Weights, round_number: int, learning_rate: float
    ) -> tuple[list[Update], float]:
        """Runs one round. Returns the updates that came in time, and the seconds that it took."""
        started = time.monotonic()
        request = self._fit_request.model_copy(
            update={"round_number": round_number, "learning_rate": learning_rate}
        )
        request_payload = to_payload(request, {WEIGHTS_KEY: write_tensors(weights, {})})
        payloads = self._sites.transport.ask(chosen, request_payload, self._sites.round_deadline)
        updates = []
        for name, payload in sorted(payloads.items()):
            response = from_payload(payload, FitResponse, name)
            site_weights, _ = read_tensors(payload[WEIGHTS_KEY], name)
            updates.append(Update(site_weights, response.examples, response.loss))
        return updates, time.monotonic() - started

    def test(self, weights: Weights) -> list[tuple[int, dict[str, float]]]:
        """Returns each site's number of validation examples and its metrics on them."""
        request = self._fit_request.model_copy(update={"action": "validate"})
        files = {WEIGHTS_KEY: write_tensors(weights, {})}
        responses = self._sites.gather(request, ValidationResponse, files)
        return [(response.examples, response.metrics) for response in responses.values()]


def run_federation(spec: Spec, store: str, run_id: str, force: bool, transport: Transport) -> None:
    with running_task("snapshot", is_first=True) as task:
        run = Run.prepare(store, spec.name, run_id)
        task.join(run)
        descriptions = _wait_for_sites(transport, spec)
        # Each site counts as one input file, whose version changes with the site's data.
        files = [
            SourceFile(uri=f"site {d.name}", size=0, version=d.data_digest) for d in descriptions
        ]
        step = take_snapshot(task, run, spec, force, InputTables(files, [], {}, []))
        assert spec.train.federated
        for warning in spec.train.federated.unused_at_real_sites():
            step.warn(warning)
        goes_on = begin_run(step, report=None, end_if_unchanged=True)
        step.finish(None)
    if not goes_on:
        return
    inputs = step.reference()
    sites = Sites(transport, [description.name for description in descriptions], spec.train)

    with running_step("split-by-user", inputs) as step:
        cache_key = [files, shared_settings(spec)]
        splits = step.reuse_or_make(SplitsOutput, cache_key, lambda _: _add_up_sizes(descriptions))
        show_summary(splits.summary)
        step.finish(splits)

    with running_step("compute-stats", inputs) as step:
        stats = reuse_or_compute(
            step, splits, lambda pending: _pool_and_fit(step, descriptions, sites, splits, pending)
        )
        should_train = run_preflight(step, splits, stats, report=None)
        step.finish(stats)
    if not should_train:
        return

    with running_step("train", inputs) as step:
        trainer = TrainStep(step, remote_clients=lambda predictor: RemoteClients(sites, predictor))
        model = trainer.run(splits, stats)
        step.finish(model)

    with running_step("evaluate", inputs) as step:
        evaluation = reuse_or_evaluate(
            step, model, lambda versions: _score(step, model, versions, sites)
        )
        step.finish(evaluation)

    with running_step("export", inputs) as step:
        candidate = Candidate(splits, stats, model, evaluation)
        bundle = reuse_or_bundle(
            step, candidate, lambda folder: _check_parity(step.store, folder, sites)
        )
        decide_and_deploy(step, candidate, bundle, report=None)
        step.finish(bundle)


def _wait_for_sites(transport: Transport, spec: Spec) -> list[SiteDescription]:
    answers = transport.wait_for_sites(to_payload(Request(action="describe")))
    descriptions = [from_payload(answers[name], SiteDescription, name) for name in sorted(answers)]
    for description in descriptions:
        _require_agreement(description, descriptions[0], spec)
    return descriptions


def _require_agreement(site: SiteDescription, first_site: SiteDescription, spec: Spec) -> None:
    if site.code_version != code_version():
        raise InputError(
            f"The site {site.name} has other userfold code than the server. Install the same "
            "version everywhere."
        )
    settings = [
        key
        for key, value in shared_settings(spec).items()
        if site.shared_settings.get(key) != value
    ]
    if settings:
        raise InputError(
            f"The spec of {site.name} differs in {first_few(settings)}. Make it match the server's."
        )
    features = sorted({name for name, _ in site.kinds.items() ^ first_site.kinds.items()})
    if features:
        raise InputError(
            f"{site.name} and {first_site.name} differ in the features {first_few(features)}. "
            "List the features by kind in the spec."
        )


def _add_up_sizes(descriptions: list[SiteDescription]) -> SplitSummary:
    users, rows, dropped = Counter[str](), Counter[str](), Counter[str]()
    for site in descriptions:
        dropped.update(site.dropped)
        for split, (split_users, split_rows) in site.sizes.items():
            users[split] += split_users
            rows[split] += split_rows
    counts = {split: (users[split], rows[split]) for split in users}
    all_users = sum(users[split] for split in SPLITS)
    return SplitSummary(splits=split_sizes(counts, all_users, rows.total()), dropped=+dropped)


def _pool_and_fit(
    step: StepContext,
    descriptions: list[SiteDescription],
    sites: Sites,
    splits: SplitsOutput,
    pending: PendingOutput,
) -> NoSummary:
    spec, kinds = step.spec, descriptions[0].kinds
    columns, stats = {}, {}
    for name in descriptions[0].stats:
        columns[name] = _common_column(name, descriptions)
        is_categorical_feature = kinds.get(name) == "categorical" and name not in spec.tasks
        most_labels = spec.features.max_categories if is_categorical_feature else MAX_CLASSES
        stats[name] = pool_stats([site.stats[name] for site in descriptions], most_labels)

    def sum_labels(schema: FeatureSchema) -> np.ndarray:
        answers = sites.gather(Request(action="sum_labels", feature_schema=schema), LabelTotals)
        absent = sorted(set(sites.names) - answers.keys())
        if absent:
            raise Failure(f"{first_few(absent)} did not answer before training began. Run again.")
        return np.sum([answer.totals for answer in answers.values()], axis=0)

    train_size = splits.summary.splits["train"]
    size = (train_size.users, train_size.rows)
    spec = with_links(spec, links_to_keep(spec, step.snapshot.live_links, stats))
    schema = fit_features(spec, kinds, columns, stats, size, sum_labels, pending.warnings)
    return StatsOutput.write(pending, Stats(rows=train_size.rows, columns=stats), schema)


def _common_column(name: str, descriptions: list[SiteDescription]) -> Column:
    """Returns the column with the type that the other sites' cells also fit."""
    types = [site.types[name] for site in descriptions]
    filled_types = [column_type for column_type in types if column_type != "empty"] or types
    cell_formats = [site.cell_formats[name] for site in descriptions if name in site.cell_formats]
    return Column.model_validate(
        {
            "name": name,
            "type": "number" if "number" in filled_types else filled_types[0],
            "reading": cell_formats[-1] if cell_formats else None,
        }
    )


def _files_as(label: str, store: Store, folder: str) -> Payload:
    """Returns a folder's files, named as if the folder were called `label`."""
    paths = [entry.path for entry in store.list(folder, deep=False)]
    return {path.replace(folder, label, 1): store.require(path) for path in paths}


def _score(
    step: StepContext, model: ModelOutput, versions: dict[str, Bundle], sites: Sites
) -> TestScores:
    files = _files_as("candidate", step.store, model.folder)
    names = list(versions)[:_MAX_VERSIONS_SENT]
    for name in names:
        files |= _files_as(name, step.store, versions[name].folder)
    answers = sites.gather(Request(action="evaluate", versions=names), EvaluationResponse, files)
    absent = sorted(set(sites.names) - answers.keys())
    if absent and "live" in versions:
        raise Failure(
            f"{first_few(absent)} did not answer, and the live model is replaced only after a "
            "comparison at every site. Run again, with or without that site."
        )
    targets = {
        column: pool_target([answer.targets[column] for answer in answers.values()])
        for column in step.spec.tasks
    }
    causes = [f"at {name}, {a.incomparable}" for name, a in answers.items() if a.incomparable]
    warnings = ["AUCs, F1 and calibration error are means over sites, weighted by their rows."]
    for name, answer in answers.items():
        warnings += [f"At {name}: {warning}" for warning in answer.warnings]
    caveat = f"It was judged without {first_few(absent)}, which did not answer." if absent else ""
    return TestScores(
        targets,
        why_incomparable=causes[0] if causes else "",
        warnings=tuple(warnings),
        caveat=caveat,
    )


def _check_parity(store: Store, folder: str, sites: Sites) -> ParityCheck:
    files = _files_as("candidate", store, folder)
    answers = sites.gather(Request(action="check_parity"), ParityResponse, files).values()
    return ParityCheck(
        rows_checked=sum(answer.rows_checked for answer in answers),
        largest_difference=max(answer.largest_difference for answer in answers),
    )

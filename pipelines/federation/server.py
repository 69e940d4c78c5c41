"""The pipeline's steps, with the sites doing whatever needs rows."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from ...components.compute_stats.column_fitting import MAX_CLASSES, apply_label_totals
from ...components.compute_stats.preflight import clear_for_training
from ...components.compute_stats.schema_fitting import fit_schema
from ...components.evaluate.evaluator import conclude
from ...components.evaluate.executor import produce_evaluation
from ...components.export.executor import export_checked
from ...components.snapshot.executor import freeze
from ...components.train.executor import produce_model
from ...components.train.federated.rounds import FederatedTrainer
from ...components.train.request import TrainRequest
from ...components.train.session import TrainingSession
from ...core.errors import Failure, InputError, first_few
from ...core.evaluation.results import Evaluation
from ...core.features.schema import SCHEMA_FILE
from ...core.features.stats import STATS_FILE, Stats
from ...core.outputs.step_output import PendingOutput, StepOutput, code_version
from ...core.registry.versions import Registry
from ...core.report.writing import write_report
from ...core.runs.step_context import StepContext, running
from ...core.spec import Spec
from ...core.store import Store, open_store
from ...core.tables.files import SourceFile
from ...core.tables.type_inference import Column
from .messages import DOCUMENT, Description, Figures, Judgement, Payload, Request, packed, terms_of
from .pooling import pool_stats, pool_target
from .remote import Link, RemoteClients, Sites


def run_federation(spec: Spec, store: str, run_id: str, force: bool, link: Link) -> None:
    with running("snapshot", None, None) as first:
        answers = link.meet(packed(Request(action="describe")))
        met = [Description.from_bytes(answers[name][DOCUMENT], name) for name in sorted(answers)]
        for site in met:
            _check_agrees(site, met[0], spec)
        files = [SourceFile(uri=f"site {site.name}", size=0, version=site.digest) for site in met]
        first.store = open_store(store)
        freeze(first, spec, run_id, force, files, [])
        first.done()
    sites = Sites(link, list(answers), spec.train)

    @contextmanager
    def stepping(name: str) -> Iterator[StepContext]:
        with running(name, None, None) as step:
            step.store, step.snapshot = first.store, first.snapshot
            yield step
            step.done()

    with stepping("split-by-user") as step:
        splits = step.produce([files], lambda pending: _count(met, pending))
    with stepping("compute-stats") as step:
        stats = step.produce([splits.digest, terms_of(spec)], lambda d: _fit(spec, met, sites, d))
        proceed = clear_for_training(step, stats)
        write_report(step)
    if not proceed:
        return
    with stepping("train") as step:
        model = produce_model(
            step, stats, lambda pending: _train(step, splits, stats, sites, pending)
        )
    with stepping("evaluate") as step:
        evaluation = produce_evaluation(step, model, lambda d: _judge(step, model, sites, d))
    with stepping("export") as step:
        export_checked(step, stats, model, evaluation, lambda of: _compare(first.store, of, sites))
        write_report(step)


def _check_agrees(site: Description, first: Description, spec: Spec) -> None:
    if site.code != code_version():
        raise InputError(
            f"The site {site.name} has other userfold code. Install one version on all."
        )
    if differing := [key for key, value in terms_of(spec).items() if site.terms.get(key) != value]:
        raise InputError(
            f"The spec of {site.name} differs in {first_few(differing)}. Make them agree."
        )
    if unlike := {name for name, _ in site.kinds.items() ^ first.kinds.items()}:
        raise InputError(
            f"{site.name} and {first.name} differ in the features {first_few(sorted(unlike))}. List the "
            "features by kind in the spec."
        )


def _count(met: list[Description], pending: PendingOutput) -> None:
    sizes = {
        split: np.sum([site.sizes.get(split, (0, 0)) for site in met], 0).tolist()
        for split in {split: None for site in met for split in site.sizes}
    }
    total = sum(rows for _, rows in sizes.values())
    pending.summary["splits"] = {
        split: {"users": users, "rows": rows, "share_of_rows": rows / total}
        for split, (users, rows) in sizes.items()
    }
    pending.summary["dropped"] = dict(sum((Counter(site.dropped) for site in met), Counter()))


def _fit(spec: Spec, met: list[Description], sites: Sites, pending: PendingOutput) -> None:
    columns, stats = {}, {}
    for name in met[0].stats:
        # The type that most sites' cells also fit.
        kind = min((site.types[name] for site in met), key=lambda t: (t == "empty", t != "number"))
        columns[name] = Column.model_validate({"name": name, "type": kind})
        categorical = met[0].kinds.get(name) == "categorical" and name not in spec.tasks
        cap = spec.features.max_categories if categorical else MAX_CLASSES
        stats[name] = pool_stats([site.stats[name] for site in met], cap)
    users, rows = np.sum([site.sizes["train"] for site in met], 0).tolist()
    schema = fit_schema(spec, met[0].kinds, columns, stats, (users, rows), pending.warnings)
    schema.readings = {name: text for site in met for name, text in site.readings.items()}
    if schema.has_derived_labels:
        answers = sites.gather(Request(action="total", feature_schema=schema), Figures)
        if absent := set(sites.names) - answers.keys():
            raise Failure(f"{first_few(absent)} did not answer before training began. Run again.")
        apply_label_totals(schema, np.sum([figures.totals for figures in answers.values()], 0))
    pending.write(STATS_FILE, Stats(rows=rows, columns=stats).to_bytes())
    pending.write(SCHEMA_FILE, schema.to_bytes())


def _train(
    step: StepContext, splits: StepOutput, stats: StepOutput, sites: Sites, pending: PendingOutput
) -> None:
    training = TrainingSession(
        step, TrainRequest(splits=splits, stats=stats, key=pending.key, gpus=0), pending
    )
    if step.spec.train.epochs != 0:
        FederatedTrainer(training, RemoteClients(sites, training.predictor), step.spec.train).fit()
    training.finish()


def _files(store: Store, folder: str, called: str) -> Payload:
    entries = store.list(folder, deep=False)
    return {e.path.replace(folder, called, 1): store.require(e.path) for e in entries}


def _judge(
    step: StepContext, model: StepOutput, sites: Sites, pending: PendingOutput
) -> Evaluation:
    files = _files(step.store, model.folder, "candidate")
    if live_version := step.snapshot.live_version:
        files |= _files(
            step.store, Registry(step.store, step.spec.name).version(live_version).bundle, "live"
        )
    answers = sites.gather(Request(action="judge"), Judgement, files)
    targets = {c: pool_target([of.targets[c] for of in answers.values()]) for c in step.spec.tasks}
    incomparable = next(
        (f"at {n}, {of.incomparable}" for n, of in answers.items() if of.incomparable), ""
    )
    pending.warnings.append("AUCs, F1 and calibration error are means over sites, by their rows.")
    evaluation = conclude(step, targets, incomparable, pending)
    if absent := sorted(set(sites.names) - answers.keys()):
        evaluation.verdict.reason += (
            f" It was judged without {first_few(absent)}, which did not answer."
        )
    return evaluation


def _compare(store: Store, bundle: str, sites: Sites) -> tuple[int, float]:
    answers = sites.gather(
        Request(action="check"), Figures, _files(store, bundle, "candidate")
    ).values()
    return sum(of.examples for of in answers), max(of.values["difference"] for of in answers)

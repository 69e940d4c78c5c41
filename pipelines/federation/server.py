"""The pipeline's steps, with the sites doing whatever needs rows."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from ...components.compute_stats.clearance import clear_for_training
from ...components.compute_stats.fitting import MAX_CLASSES, settle_labels
from ...components.compute_stats.layout import fit_layout
from ...components.evaluate.judging import conclude
from ...components.evaluate.step import produce_evaluation
from ...components.export.step import export_checked
from ...components.snapshot.step import freeze
from ...components.train.course import Training
from ...components.train.federated.rounds import Federation
from ...components.train.order import Order
from ...components.train.step import produce_model
from ...core.errors import Failure, InputError, some
from ...core.evaluation.results import Evaluation
from ...core.features.layout import LAYOUT
from ...core.features.stats import STATS, Stats
from ...core.registry.versions import Registry
from ...core.runs.closing import write_report
from ...core.runs.outputs import Draft, Output, code_version
from ...core.runs.step import Step, running
from ...core.spec import Spec
from ...core.store import Store, open_store
from ...core.tables.columns import Column
from ...core.tables.files import SourceFile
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
    def stepping(name: str) -> Iterator[Step]:
        with running(name, None, None) as step:
            step.store, step.snapshot = first.store, first.snapshot
            yield step
            step.done()

    with stepping("split-by-user") as step:
        splits = step.produce([files], lambda draft: _count(met, draft))
    with stepping("compute-stats") as step:
        stats = step.produce([splits.digest, terms_of(spec)], lambda d: _fit(spec, met, sites, d))
        proceed = clear_for_training(step, stats)
        write_report(step)
    if not proceed:
        return
    with stepping("train") as step:
        model = produce_model(step, stats, lambda draft: _train(step, splits, stats, sites, draft))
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
        raise InputError(f"The spec of {site.name} differs in {some(differing)}. Make them agree.")
    if unlike := {name for name, _ in site.kinds.items() ^ first.kinds.items()}:
        raise InputError(
            f"{site.name} and {first.name} differ in the features {some(sorted(unlike))}. List the "
            "features by kind in the spec."
        )


def _count(met: list[Description], draft: Draft) -> None:
    sizes = {
        split: np.sum([site.sizes.get(split, (0, 0)) for site in met], 0).tolist()
        for split in {split: None for site in met for split in site.sizes}
    }
    total = sum(rows for _, rows in sizes.values())
    draft.summary["splits"] = {
        split: {"users": users, "rows": rows, "share_of_rows": rows / total}
        for split, (users, rows) in sizes.items()
    }
    draft.summary["dropped"] = dict(sum((Counter(site.dropped) for site in met), Counter()))


def _fit(spec: Spec, met: list[Description], sites: Sites, draft: Draft) -> None:
    columns, stats = {}, {}
    for name in met[0].stats:
        # The type that most sites' cells also fit.
        kind = min((site.types[name] for site in met), key=lambda t: (t == "empty", t != "number"))
        columns[name] = Column.model_validate({"name": name, "type": kind})
        categorical = met[0].kinds.get(name) == "categorical" and name not in spec.tasks
        cap = spec.features.max_categories if categorical else MAX_CLASSES
        stats[name] = pool_stats([site.stats[name] for site in met], cap)
    users, rows = np.sum([site.sizes["train"] for site in met], 0).tolist()
    layout = fit_layout(spec, met[0].kinds, columns, stats, (users, rows), draft.warnings)
    layout.readings = {name: text for site in met for name, text in site.readings.items()}
    if layout.has_derived_labels:
        answers = sites.gather(Request(action="total", layout=layout), Figures)
        if absent := set(sites.names) - answers.keys():
            raise Failure(f"{some(absent)} did not answer before training began. Run again.")
        settle_labels(layout, np.sum([figures.totals for figures in answers.values()], 0))
    draft.write(STATS, Stats(rows=rows, columns=stats).to_bytes())
    draft.write(LAYOUT, layout.to_bytes())


def _train(step: Step, splits: Output, stats: Output, sites: Sites, draft: Draft) -> None:
    training = Training(step, Order(splits=splits, stats=stats, key=draft.key, gpus=0), draft)
    if step.spec.train.epochs != 0:
        Federation(training, RemoteClients(sites, training.predictor), step.spec.train).fit()
    training.finish()


def _files(store: Store, folder: str, called: str) -> Payload:
    entries = store.list(folder, deep=False)
    return {e.path.replace(folder, called, 1): store.require(e.path) for e in entries}


def _judge(step: Step, model: Output, sites: Sites, draft: Draft) -> Evaluation:
    files = _files(step.store, model.folder, "candidate")
    if rival := step.snapshot.rival:
        files |= _files(
            step.store, Registry(step.store, step.spec.name).version(rival).bundle, "live"
        )
    answers = sites.gather(Request(action="judge"), Judgement, files)
    targets = {c: pool_target([of.targets[c] for of in answers.values()]) for c in step.spec.tasks}
    incomparable = next(
        (f"at {n}, {of.incomparable}" for n, of in answers.items() if of.incomparable), ""
    )
    draft.warnings.append("AUCs, F1 and calibration error are means over sites, by their rows.")
    evaluation = conclude(step, targets, incomparable, draft)
    if absent := sorted(set(sites.names) - answers.keys()):
        evaluation.verdict.reason += f" It was judged without {some(absent)}, which did not answer."
    return evaluation


def _compare(store: Store, bundle: str, sites: Sites) -> tuple[int, float]:
    answers = sites.gather(
        Request(action="check"), Figures, _files(store, bundle, "candidate")
    ).values()
    return sum(of.examples for of in answers), max(of.values["difference"] for of in answers)

"""Chooses the earlier versions that the candidate is compared with, besides the live model.

Each promotion may lose up to the tolerance, so a chain of them could lose far more. The candidate
must therefore also be within the tolerance of the best earlier versions. Scoring them all would
take longer every week, so they are ranked by the comparisons that their own runs stored.
"""

from ..documents import DamagedFile
from ..evaluation.results import Evaluation, Scores, earlier_version_name, is_version
from ..inference.bundle import Bundle
from ..progress import emit
from ..registry.versions import Registry
from ..runs.records import Snapshot
from ..runs.run import Run

#: Each version's loss divided by the live model's, by target and then by version.
LossRatios = dict[str, dict[int, float]]
_MAX_VERSIONS = 12  # this limits the memory; only the first few that fit the data are scored


def versions_to_compare(registry: Registry, snapshot: Snapshot) -> dict[str, Bundle]:
    """Returns the live model under `live`, and then the earlier versions, the best first."""
    live_version, gate = snapshot.live_version, snapshot.spec.gate
    if live_version is None:
        return {}
    versions = {"live": registry.bundle(live_version)}
    ratios = _estimate_loss_ratios(registry, live_version, gate.tolerance)
    for number in _best_first(ratios, gate.tolerance):
        if number == live_version:
            continue
        try:
            bundle = registry.bundle(number)
            bundle.check_loadable()
        except DamagedFile as error:
            emit("warning", f"The candidate is not compared with version {number}. {error}")
            continue
        versions[earlier_version_name(number)] = bundle
        if len(versions) > _MAX_VERSIONS:
            break
    return versions


def _estimate_loss_ratios(registry: Registry, live_version: int, tolerance: float) -> LossRatios:
    """Follows the promotions back from the live model, up to a loss that a person accepted."""
    stored_numbers = set(registry.numbers())
    ratios: LossRatios = {}
    number = live_version
    while number in stored_numbers:
        try:
            evaluation = _load_evaluation(registry, number)
        except DamagedFile:
            break
        parent = evaluation.live_version
        if parent is None or _was_forced(evaluation, tolerance):
            break
        for column, target in evaluation.targets.items():
            target_ratios = ratios.setdefault(column, {live_version: 1.0})
            if number in target_ratios:
                _add_baselines(target_ratios, number, parent, target.gate_scores)
        number = parent

    pointer = registry.pointer()
    usable = stored_numbers - set(pointer.withdrawn if pointer else ())
    return {
        column: {number: ratio for number, ratio in target_ratios.items() if number in usable}
        for column, target_ratios in ratios.items()
    }


def _load_evaluation(registry: Registry, number: int) -> Evaluation:
    """Prefers the run's copy, because opening a bundle reads and verifies all of it."""
    run = Run(registry.store, registry.name, registry.version(number).run)
    return run.evaluation() or registry.bundle(number).load_evaluation()


def _add_baselines(ratios: dict[int, float], number: int, parent: int, scores: Scores) -> None:
    """Adds the versions that version `number` was compared with, unless a later run placed them."""
    baselines = {earlier_version_name(earlier): earlier for earlier in range(1, parent)}
    baselines["live"] = parent
    for name, earlier in baselines.items():
        if name in scores.relative_loss:
            loss_ratio = max(1 + scores.relative_loss[name].value, 1e-12)
            ratios.setdefault(earlier, ratios[number] / loss_ratio)


def _was_forced(evaluation: Evaluation, tolerance: float) -> bool:
    """Returns whether a version went live only because a person relaxed or overruled the gate."""
    if not evaluation.verdict.passed:
        return True
    for target in evaluation.targets.values():
        relative_loss = target.gate_scores.relative_loss
        if "live" in relative_loss and relative_loss["live"].high < 0:
            continue  # it was clearly an improvement
        if any(relative_loss[name].value > tolerance for name in filter(is_version, relative_loss)):
            return True
    return False


def _best_first(ratios: LossRatios, tolerance: float) -> list[int]:
    """Orders the versions by their best rank on any target, without those that are far behind."""
    best_rank: dict[int, int] = {}
    for target_ratios in ratios.values():
        contenders = [number for number, ratio in target_ratios.items() if ratio < 1 + tolerance]
        for rank, number in enumerate(sorted(contenders, key=target_ratios.__getitem__)):
            best_rank[number] = min(rank, best_rank.get(number, rank))
    return sorted(best_rank, key=best_rank.__getitem__)

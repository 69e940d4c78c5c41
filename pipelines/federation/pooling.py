"""Pools the sites' statistics and scores, to estimate those of all their rows together."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import chain

import numpy as np

from ...core.evaluation.results import Estimate, Evidence, LossSums, Scores, TargetEvaluation
from ...core.io.stats import QUANTILE_LEVELS, ColumnStats
from ...core.metrics.metric import relative_cross_entropy
from ...core.tasks import pool_metric


def pool_stats(sites: Sequence[ColumnStats], cap: int) -> ColumnStats:
    """Pools one column's statistics, and keeps its `cap` most frequent labels.

    The moments are exact. The percentiles are estimated from the sites' percentiles.
    """
    label_counts = Counter[str]()
    for site in sites:
        label_counts += Counter(site.vocabulary)
    by_frequency = sorted(label_counts, key=lambda label: (-label_counts[label], label))
    pooled = ColumnStats(
        count=sum(site.count for site in sites),
        missing=sum(site.missing for site in sites),
        vocabulary={label: label_counts[label] for label in by_frequency[:cap]},
    )
    numeric_sites = [site for site in sites if site.quantiles]
    if not numeric_sites:
        pooled.distinct = len(label_counts)
        return pooled

    counts = np.array([site.count for site in numeric_sites])
    means = np.array([site.mean for site in numeric_sites])
    stds = np.array([site.std or 0 for site in numeric_sites])
    # Averaging offsets from one of the means keeps large means accurate.
    pooled.mean = float(means[0] + np.average(means - means[0], weights=counts))
    squares_within_sites = stds**2 @ (counts - 1)
    squares_between_sites = (means - pooled.mean) ** 2 @ counts
    if pooled.count > 1:
        variance = (squares_within_sites + squares_between_sites) / (pooled.count - 1)
        pooled.std = float(variance) ** 0.5

    points = np.ravel([site.quantiles for site in numeric_sites])
    weights = np.repeat(counts, len(QUANTILE_LEVELS))
    quantiles = np.quantile(points, QUANTILE_LEVELS, weights=weights, method="inverted_cdf")
    pooled.quantiles = quantiles.tolist()
    pooled.min, pooled.max = pooled.quantiles[0], pooled.quantiles[-1]
    return pooled


def pool_target(sites: Sequence[TargetEvaluation]) -> TargetEvaluation:
    """Pools one target's evaluations. The result has no curves and no confusion matrix."""
    task = sites[0].task
    loss_name = sites[0].task_class.GATE_LOSS.metric
    pooled = _pool_scores(sites, loss_name, per_user=False)
    undefined = {}
    for site in sites:
        undefined |= site.undefined
    slices = {}
    for column in sites[0].slices:
        slices[column] = _pool_named_scores([site.slices[column] for site in sites], loss_name)
    return TargetEvaluation(
        **dict(pooled),
        task=task,
        link=sites[0].link,
        unlabelled_rows=sum(site.unlabelled_rows for site in sites),
        undefined={name: why for name, why in undefined.items() if name not in pooled.metrics},
        views=_pool_named_scores([site.views for site in sites], loss_name),
        slices=slices,
        evidence=_pool_evidence(sites),
    )


def _pool_evidence(sites: Sequence[TargetEvaluation]) -> Evidence | None:
    largest_first = sorted(sites, key=lambda site: -site.users)
    evidence = [site.evidence for site in largest_first if site.evidence]
    if len(evidence) < len(sites):
        return None
    usual_class = evidence[0].usual_class
    users_with_other_labels = 0
    for scores, site in zip(largest_first, evidence, strict=True):
        if site.usual_class == usual_class:
            users_with_other_labels += site.users_with_other_labels
        else:  # most of this site's rows have another class
            users_with_other_labels += scores.users
    return Evidence(
        usual_class=usual_class,
        users_with_other_labels=users_with_other_labels,
        follows_labels=any(site.follows_labels for site in evidence),
    )


def _pool_named_scores(sites: Sequence[dict[str, Scores]], loss_name: str) -> dict[str, Scores]:
    """Pools each view or slice over the sites that have it."""
    pooled = {}
    for name in _all_keys(sites):
        scores = [site[name] for site in sites if name in site]
        pooled[name] = _pool_scores(scores, loss_name, per_user=name.endswith("per_user"))
    return pooled


def _pool_scores(sites: Sequence[Scores], loss_name: str, per_user: bool) -> Scores:
    """Pools scores, and weights each site by its number of users or of rows."""
    sizes = [site.users if per_user else site.rows for site in sites]
    candidate = _pool_metrics([_point_values(site) for site in sites], sizes)
    # A baseline counts only if every site could score it.
    baselines = {}
    for baseline in _shared_keys([site.baselines for site in sites]):
        baselines[baseline] = _pool_metrics([site.baselines[baseline] for site in sites], sizes)
    for metrics in (candidate, *baselines.values()):
        _recompute_r2_and_rce(metrics, baselines["constant"])

    estimates = {}
    for name, value in candidate.items():
        site_estimates = [site.metrics.get(name) for site in sites]
        estimates[name] = _pool_interval(value, site_estimates, np.array(sizes))

    relative_loss = {}
    for baseline in _shared_keys([site.relative_loss for site in sites]):
        value = candidate[loss_name] / max(baselines[baseline][loss_name], 1e-12) - 1
        # A site affects the ratio in proportion to its part of the baseline's summed loss.
        site_losses = [site.baselines[baseline][loss_name] for site in sites]
        summed_losses = np.power(site_losses, 2 if loss_name == "rmse" else 1) * sizes
        site_estimates = [site.relative_loss[baseline] for site in sites]
        relative_loss[baseline] = _pool_interval(value, site_estimates, summed_losses + 1e-300)
    return Scores(
        users=sum(site.users for site in sites),
        rows=sum(site.rows for site in sites),
        metrics=estimates,
        baselines=baselines,
        relative_loss=relative_loss,
        loss_sums={
            baseline: _add_up([site.loss_sums[baseline] for site in sites])
            for baseline in relative_loss
        },
    )


def _add_up(sites: Sequence[LossSums]) -> LossSums:
    fields = LossSums.model_fields
    return LossSums(**{field: sum(getattr(site, field) for site in sites) for field in fields})


def _point_values(scores: Scores) -> dict[str, float]:
    return {name: estimate.value for name, estimate in scores.metrics.items()}


def _pool_metrics(sites: Sequence[dict[str, float]], sizes: Sequence[int]) -> dict[str, float]:
    """Pools each metric over the sites where it is defined."""
    pooled = {}
    for name in _all_keys(sites):
        values = [site[name] for site in sites if name in site]
        weights = [size for site, size in zip(sites, sizes, strict=True) if name in site]
        pooled[name] = pool_metric(name, values, weights)
    return pooled


def _recompute_r2_and_rce(metrics: dict[str, float], constant_metrics: dict[str, float]) -> None:
    """Replaces the averaged R² and relative cross-entropy by values from the pooled losses.

    A site where the target hardly varies would dominate an average of these two metrics.
    """
    if "r2" in metrics and constant_metrics["rmse"]:
        metrics["r2"] = 1 - (metrics["rmse"] / constant_metrics["rmse"]) ** 2
    if "rce" in metrics and 0 < metrics["actual_rate"] < 1:
        metrics["rce"] = float(relative_cross_entropy(metrics["log_loss"], metrics["actual_rate"]))


def _pool_interval(
    value: float, site_estimates: Sequence[Estimate | None], site_weights: np.ndarray
) -> Estimate:
    """Returns a pooled value with an interval made from the intervals of the sites that have one.

    Sites resample their users independently, so their weighted margins add in quadrature.
    """
    estimates = [estimate for estimate in site_estimates if estimate is not None]
    weights = site_weights[[estimate is not None for estimate in site_estimates]]
    margins = np.array(
        [(estimate.value - estimate.low, estimate.high - estimate.value) for estimate in estimates]
    )
    lower_margin, upper_margin = np.sqrt((weights / weights.sum()) ** 2 @ margins**2)
    return Estimate(value=value, low=value - lower_margin, high=value + upper_margin)


def _all_keys(mappings: Sequence[Mapping[str, object]]) -> list[str]:
    """Returns the keys that any mapping has, in order of first appearance."""
    return list(dict.fromkeys(chain.from_iterable(mappings)))


def _shared_keys(mappings: Sequence[Mapping[str, object]]) -> list[str]:
    """Returns the keys that every mapping has, in the first mapping's order."""
    return [key for key in mappings[0] if all(key in mapping for mapping in mappings)]

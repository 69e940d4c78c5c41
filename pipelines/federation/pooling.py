"""One set of statistics and scores from those of all sites."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from ...core.evaluation.metrics import pool_metric, relative_cross_entropy
from ...core.evaluation.results import Estimate, Scores, TargetEvaluation
from ...core.features.stats import QUANTILE_LEVELS, ColumnStats
from ...core.spec.evaluation import LOSSES


def pool_stats(sites: Sequence[ColumnStats], cap: int) -> ColumnStats:
    """Moments are exact. Percentiles are estimated from the sites' own."""
    pooled = ColumnStats(count=sum(s.count for s in sites), missing=sum(s.missing for s in sites))
    labels = sum((Counter(site.vocabulary) for site in sites), Counter())
    pooled.vocabulary = dict(sorted(labels.items(), key=lambda pair: (-pair[1], pair[0]))[:cap])
    if not (sites := [site for site in sites if site.quantiles]):
        pooled.distinct = len(labels)
        return pooled
    counts, means = np.array([s.count for s in sites]), np.array([s.mean for s in sites])
    pooled.mean = float(means[0] + np.average(means - means[0], weights=counts))
    within = np.array([site.std or 0 for site in sites]) ** 2 @ (counts - 1)
    squares = within + (means - pooled.mean) ** 2 @ counts
    pooled.std = float(squares / (pooled.count - 1)) ** 0.5 if pooled.count > 1 else None
    points, weights = (
        np.ravel([s.quantiles for s in sites]),
        np.repeat(counts, len(QUANTILE_LEVELS)),
    )
    pooled.quantiles = np.quantile(
        points, QUANTILE_LEVELS, weights=weights, method="inverted_cdf"
    ).tolist()
    pooled.min, pooled.max = pooled.quantiles[0], pooled.quantiles[-1]
    return pooled


def pool_target(sites: Sequence[TargetEvaluation]) -> TargetEvaluation:
    loss = LOSSES[sites[0].task]

    def by_name(groups: Sequence[dict[str, Scores]]) -> dict[str, Scores]:
        return {
            name: _pool_scores(
                [of[name] for of in groups if name in of], loss, name.endswith("per_user")
            )
            for name in {name: None for of in groups for name in of}
        }

    pooled = _pool_scores(sites, loss, per_user=False)
    undefined = {name: why for site in sites for name, why in site.undefined.items()}
    return TargetEvaluation(
        **dict(pooled),
        task=sites[0].task,
        unlabelled_rows=sum(site.unlabelled_rows for site in sites),
        undefined={name: why for name, why in undefined.items() if name not in pooled.metrics},
        views=by_name([site.views for site in sites]),
        slices={column: by_name([s.slices[column] for s in sites]) for column in sites[0].slices},
    )


def _pool_scores(sites: Sequence[Scores], loss: str, per_user: bool) -> Scores:
    sizes = [site.users if per_user else site.rows for site in sites]

    def mean(name: str, found: Sequence[dict[str, float]]) -> float:
        known = [(of[name], size) for of, size in zip(found, sizes, strict=True) if name in of]
        return pool_metric(name, *zip(*known, strict=True))

    def means(found: Sequence[dict[str, float]]) -> dict[str, float]:
        return {name: mean(name, found) for name in {name: None for of in found for name in of}}

    values = means([{name: e.value for name, e in site.metrics.items()} for site in sites])
    # A rival counts only if every site could score it.
    rivals = [who for who in sites[0].baselines if all(who in site.baselines for site in sites)]
    baselines = {who: means([site.baselines[who] for site in sites]) for who in rivals}
    for found in (values, *baselines.values()):
        _relate_to_all_rows(found, baselines["constant"])
    relative_loss = {}
    for who in (
        who for who in sites[0].relative_loss if all(who in site.relative_loss for site in sites)
    ):
        stakes = (
            np.power([site.baselines[who][loss] for site in sites], 1 + (loss == "rmse")) * sizes
        )
        value = values[loss] / max(baselines[who][loss], 1e-12) - 1
        relative_loss[who] = _around(
            value, [site.relative_loss[who] for site in sites], stakes + 1e-300
        )
    return Scores(
        users=sum(site.users for site in sites),
        rows=sum(site.rows for site in sites),
        metrics={
            name: _around(value, [site.metrics.get(name) for site in sites], np.array(sizes))
            for name, value in values.items()
        },
        baselines=baselines,
        relative_loss=relative_loss,
    )


def _relate_to_all_rows(values: dict[str, float], constant: dict[str, float]) -> None:
    """A site where the target hardly varies would swamp a mean of these two."""
    if "r2" in values and constant["rmse"]:
        values["r2"] = 1 - (values["rmse"] / constant["rmse"]) ** 2
    if "rce" in values and 0 < (rate := values["actual_rate"]) < 1:
        values["rce"] = float(relative_cross_entropy(values["log_loss"], rate))


def _around(value: float, estimates: Sequence[Estimate | None], weights: np.ndarray) -> Estimate:
    """Sites resample their users independently, so their margins add in quadrature."""
    shares = weights[[estimate is not None for estimate in estimates]]
    margins = np.array([(e.value - e.low, e.high - e.value) for e in estimates if e])
    below, above = np.sqrt((shares / shares.sum()) ** 2 @ margins**2)
    return Estimate(value=value, low=value - below, high=value + above)

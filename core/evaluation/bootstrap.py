"""Computes confidence intervals with a bootstrap over users.

One user's rows are correlated, so resampling rows would give intervals that are too narrow.
"""

from statistics import NormalDist

import numpy as np

from ..metrics.weighting import MetricFunction, RowWeights, point_estimates
from .results import Estimate

_MIN_RESAMPLES = 100
_MAX_RESAMPLES = 1000
_ROW_BUDGET = 30_000_000  # rows times resamples; this limits the time
_MAX_COUNTS_PER_BATCH = 2_000_000  # users times resamples; this limits the memory


def bootstrap(
    metric_functions: dict[str, MetricFunction], rows: RowWeights
) -> dict[str, dict[str, np.ndarray]]:
    """Returns the metrics in every resample, by model and metric.

    All models are evaluated on the same resamples, so their differences are paired.
    """
    n_users = rows.n_users
    n_resamples = int(np.clip(_ROW_BUDGET // len(rows.users), _MIN_RESAMPLES, _MAX_RESAMPLES))
    batch_size = max(_MAX_COUNTS_PER_BATCH // n_users, 1)
    rng = np.random.default_rng(0)

    batches: dict[str, list[dict[str, np.ndarray]]] = {model: [] for model in metric_functions}
    for start in range(0, n_resamples, batch_size):
        resamples = rng.integers(n_users, size=(min(batch_size, n_resamples - start), n_users))
        resamples += n_users * np.arange(len(resamples))[:, None]  # so that one count serves all
        counts = np.bincount(resamples.ravel(), minlength=resamples.size).astype(np.float64)
        counts = counts.reshape(resamples.shape)
        for model, compute_metrics in metric_functions.items():
            batches[model].append(compute_metrics(counts))
    return {model: _concatenate(model_batches) for model, model_batches in batches.items()}


def estimate_metrics(compute_metrics: MetricFunction, rows: RowWeights) -> dict[str, Estimate]:
    """Returns each metric that is defined, with its interval."""
    resampled = bootstrap({"metrics": compute_metrics}, rows)["metrics"]
    return {
        name: confidence_interval(value, resampled[name], rows.n_users)
        for name, value in point_estimates(compute_metrics, rows).items()
    }


def confidence_interval(value: float, resampled: np.ndarray, n_users: int) -> Estimate:
    """Returns `value` with the 95% percentile interval of its resamples, widened to contain it."""
    defined = resampled[np.isfinite(resampled)]
    if not len(defined):
        return Estimate(value=value, low=value, high=value)
    tail = _tail_probability(n_users)
    low, high = np.quantile(defined, [tail, 1 - tail], method="weibull")
    return Estimate(value=value, low=min(low, value), high=max(high, value))


def _concatenate(batches: list[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def _tail_probability(n_users: int) -> float:
    """Returns the share of resamples to cut from each end, for the expanded percentile interval.

    With few users it is under 2.5%, just as a t interval is wider than a normal one.
    """
    df = max(n_users - 1, 1)
    return NormalDist().cdf(-t_quantile(df) * (n_users / df) ** 0.5)


def t_quantile(df: float) -> float:
    """Returns the 97.5th percentile of Student's t distribution, by its Cornish-Fisher series."""
    z = NormalDist().inv_cdf(0.975)
    return (
        z
        + (z**3 + z) / (4 * df)
        + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * df**2)
        + (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / (384 * df**3)
        + (79 * z**9 + 776 * z**7 + 1482 * z**5 - 1920 * z**3 - 945 * z) / (92160 * df**4)
    )

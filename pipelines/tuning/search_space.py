"""Says which settings `userfold tune` varies, and between which values."""

from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution
from optuna.distributions import IntDistribution as Integers

from ...core.features.schema import FeatureSchema
from ...core.spec import Spec

#: These two parameters together give `model.hidden`.
_WIDTH, _LAYERS = "width", "layers"


def search_space(spec: Spec, schema: FeatureSchema) -> dict[str, BaseDistribution]:
    """Leaves out the settings that the model lacks, or that would have no effect on this data."""
    architecture = spec.model.architecture(has_windows=spec.window is not None)
    reads_windows = architecture.reads == "windows"
    space: dict[str, BaseDistribution] = {
        "train.learning_rate": FloatDistribution(0.0005, 0.02, log=True),
        "train.weight_decay": FloatDistribution(0.001, 1, log=True),
    }
    if spec.train.optimizer != "adamw":  # as an L2 penalty, it acts far more strongly
        space["train.weight_decay"] = FloatDistribution(1e-6, 0.01, log=True)
    if "hidden" in architecture.settings:
        space[_WIDTH] = CategoricalDistribution([16, 32, 64] if reads_windows else [64, 128, 256])
        space[_LAYERS] = Integers(1, 2 if reads_windows else 3)
    optional = {
        "dropout": (FloatDistribution(0, 0.4), True),
        "blur": (FloatDistribution(0, 0.3), schema.categorical),
        "bins": (CategoricalDistribution([0, 8, 24, 64]), schema.numeric and not spec.window),
        "jitter": (FloatDistribution(0, 0.5), schema.numeric),
    }
    for key, (distribution, has_effect) in optional.items():
        if key in architecture.settings and has_effect:
            space[f"model.{key}"] = distribution
    return space


def as_settings(parameters: dict[str, Any]) -> dict[str, Any]:
    """Returns a trial's parameters by spec key, rounded as a person would write them."""
    settings = {
        key: float(f"{value:.3g}") if isinstance(value, float) else value
        for key, value in parameters.items()
        if key not in (_WIDTH, _LAYERS)
    }
    if _WIDTH in parameters:
        settings["model.hidden"] = [parameters[_WIDTH]] * parameters[_LAYERS]
    return settings

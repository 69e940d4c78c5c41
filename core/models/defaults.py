"""Sizes that suit the data and the device. They are stored with the weights."""

from ..features.schema import FeatureSchema
from ..spec.model import SEQUENCE_MODELS, Model


def small_data_factor(schema: FeatureSchema) -> float:
    """1 up to 50,000 training rows, then quickly less. Large data regularises itself."""
    return min(50_000 / max(schema.rows, 1), 1) ** 2


def with_defaults(model: Model, schema: FeatureSchema, on_gpu: bool) -> Model:
    if model.is_custom or model.name == "linear":
        return model
    name = model.chosen(for_windows=schema.windows is not None)
    usual: dict[str, object] = {"hidden": [128, 128], "dropout": 0.0}
    if name == "tabm":
        small, large = schema.rows < 15_000, schema.rows >= 100_000
        usual |= {
            "hidden": [256, 256] if on_gpu and large else [128, 128],
            "members": 32 if on_gpu else 16 if small else 8,
            "bins": 64 if large else 24,
            "blur": round(0.1 * small_data_factor(schema), 4),
            "dropout": 0.1 if small else 0.0,
        }
    elif name in SEQUENCE_MODELS and schema.windows:
        # A forecast rests on its own past level, which must stay exact.
        jitter = 0 if schema.windows.horizon else 0.3 * min(100 / max(schema.users, 1), 1)
        usual |= {"hidden": [32], "jitter": jitter}
    return Model.model_validate(usual | model.model_dump(exclude_none=True) | {"name": name})

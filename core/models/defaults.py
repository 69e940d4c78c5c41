"""Sizes that suit the data and the device. They are stored with the weights."""

from ..features import Layout
from ..spec.model import SEQUENCE_MODELS, Model


def with_defaults(model: Model, layout: Layout, on_gpu: bool) -> Model:
    if model.is_custom:
        return model
    name = model.name or ("tcn" if layout.windows else "tabm")
    usual: dict[str, object] = {"hidden": [128, 128], "dropout": 0.0}
    if name == "tabm":
        small, large = layout.rows < 15_000, layout.rows >= 100_000
        usual |= {
            "hidden": [256, 256] if on_gpu and large else [128, 128],
            "members": 32 if on_gpu else 16 if small else 8,
            "bins": 64 if large else 24,
            "dropout": 0.1 if small else 0.0,
        }
    elif name in SEQUENCE_MODELS and layout.windows:
        # A forecast rests on its own past level, which must stay exact.
        jitter = 0 if layout.windows.horizon else 0.3 * min(100 / max(layout.users, 1), 1)
        usual |= {"hidden": [32], "jitter": jitter}
    return Model.model_validate(usual | model.model_dump(exclude_none=True) | {"name": name})

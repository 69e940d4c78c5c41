"""Defines the spec's `model` section."""

from typing import Annotated, Any, Literal

from pydantic import Field, PositiveInt, field_validator

from ..errors import did_you_mean
from ..nn.networks.architecture import Architecture, CustomArchitecture
from ..nn.networks.registry import ARCHITECTURES, DEFAULT_FOR_TABLES, DEFAULT_FOR_WINDOWS
from .section import OneOrMore, Options, Section, is_class_path
from .window import Window

TABLE_MODELS = tuple(name for name, entry in ARCHITECTURES.items() if entry.reads == "rows")
SEQUENCE_MODELS = tuple(name for name, entry in ARCHITECTURES.items() if entry.reads == "windows")

_KEYS_OF_EVERY_MODEL = {"name", "init"}
_KEYS_THAT_SHAPE_WEIGHTS = {"name", "hidden", "members", "bins", "number_width", "options"}


def _as_code(names: tuple[str, ...]) -> str:
    return ", ".join(f"`{name}`" for name in names)


class Model(Section):
    """The network to train, and its hyperparameters."""

    name: str | None = Field(
        None,
        description=f"One of {_as_code(TABLE_MODELS)}; with windows, also "
        f"{_as_code(SEQUENCE_MODELS)}; or your own class as `package.module:Class`. The default "
        f"is `{DEFAULT_FOR_TABLES}`, or `{DEFAULT_FOR_WINDOWS}` with windows.",
    )
    hidden: Annotated[list[PositiveInt], OneOrMore] | None = Field(
        None,
        min_length=1,
        description="The width of each hidden layer. The default depends on the model.",
    )
    dropout: float | None = Field(
        None, ge=0, lt=1, description="The dropout rate. The default depends on the model."
    )
    members: PositiveInt | None = Field(
        None,
        description="The number of members in `tabm`'s ensemble. The default is 4, or 8 on small "
        "data.",
    )
    bins: int | None = Field(
        None,
        ge=0,
        le=100,
        description="The number of bins in `tabm`'s piecewise-linear embedding of each numeric "
        "feature. 0 turns these embeddings off.",
    )
    number_width: PositiveInt | None = Field(
        None,
        description="The length of the vector in which `tabm` embeds each numeric feature. The "
        "default is 8, and as low as 2 with many such features.",
        exclude_if=lambda value: value is None,  # so that other specs keep their hashes
    )
    peaks: bool | None = Field(
        None,
        description="Whether `tabm`'s embeddings can single out a numeric feature's frequent "
        "values, such as a promotional price. The default is true, unless there are many features.",
        exclude_if=lambda value: value is None,
    )
    blur: float | None = Field(
        None,
        ge=0,
        lt=1,
        description="Regularises `tabm`'s categorical features in training. It is both the share "
        "of values treated as unknown and the noise added to their embeddings. The default is "
        "lower on large data.",
    )
    jitter: float | None = Field(
        None,
        ge=0,
        description="In training, `tcn`, `gru` and `lstm` shift each window's numeric features at "
        "random. This is the size of the shift, in standard deviations of the feature.",
    )
    init: Literal["default", "xavier"] = Field(
        "default",
        description="How weights are initialised. `xavier` uses Xavier initialisation for dense "
        "and convolution layers, and orthogonal initialisation for recurrent layers.",
    )
    options: Options = Field({}, description="Keyword arguments for your own class.")

    @field_validator("name")
    @classmethod
    def _name_is_known(cls, name: str) -> str:
        if name not in ARCHITECTURES and not is_class_path(name):
            raise ValueError(
                f"there is no model {name!r}. {did_you_mean(name, ARCHITECTURES)} To use your own "
                "class, name it as package.module:Class."
            )
        return name

    @property
    def is_custom(self) -> bool:
        return is_class_path(self.name or "")

    def architecture(self, has_windows: bool = False) -> Architecture:
        """Returns the named model's entry. `has_windows` picks the default if none is named."""
        if self.name is None:
            return ARCHITECTURES[DEFAULT_FOR_WINDOWS if has_windows else DEFAULT_FOR_TABLES]
        if self.is_custom:
            return CustomArchitecture(self.name)
        return ARCHITECTURES[self.name]

    def network_settings(self) -> dict[str, Any]:
        """Returns the keyword arguments that the network is built with."""
        settings = self.model_dump(exclude={*_KEYS_OF_EVERY_MODEL, "options"}, exclude_none=True)
        return settings | self.options

    def structure(self) -> dict[str, Any]:
        """Returns the settings that two models must share for one to start from the other."""
        return {key: value for key, value in self if key in _KEYS_THAT_SHAPE_WEIGHTS}

    def check_usable_with(self, window: Window | None) -> None:
        """Raises ValueError if the model cannot take its settings or the spec's `window`."""
        architecture = self.architecture(has_windows=window is not None)
        name = architecture.name
        architecture.check_settings(**self.network_settings())
        for key in self.model_dump(exclude=_KEYS_OF_EVERY_MODEL, exclude_defaults=True):
            if key not in architecture.settings:
                hint = " Pass arguments to your own class in model.options."
                message = f"model.{key} does not apply to {name}. Remove it."
                raise ValueError(message + hint if self.is_custom else message)
        if architecture.reads == "windows" and window is None:
            raise ValueError(f"the model {name} reads windows. Add window: {{length: 30}}.")
        if architecture.reads == "rows" and window and window.predict == "every":
            raise ValueError(
                f"the model {name} would see later steps, because it reads a whole window at "
                f"once. For window.predict: every, use one of {', '.join(SEQUENCE_MODELS)}."
            )

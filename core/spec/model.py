"""The `model` section."""

from typing import Annotated, Literal

from pydantic import Field, PositiveInt, field_validator

from ..errors import did_you_mean
from .section import OneOrMore, Options, Section, is_class_path

TABLE_MODELS = ("tabm", "mlp", "linear", "dcn", "ranker")
SEQUENCE_MODELS = ("gru", "lstm", "tcn")


class Model(Section):
    name: str | None = Field(
        None,
        description="`tabm` (the default for tables), `mlp`, `linear`, `dcn`, `ranker`; for "
        "windows also `tcn` (their default), `gru`, `lstm`; or `package.module:Class`.",
    )
    hidden: Annotated[list[PositiveInt], OneOrMore] | None = Field(
        None, min_length=1, description="Each hidden layer's width. The default suits the model."
    )
    dropout: float | None = Field(None, ge=0, lt=1, description="The dropout rate. Likewise.")
    members: PositiveInt | None = Field(
        None,
        description="The size of `tabm`'s ensemble. The default suits the data and the device.",
    )
    bins: int | None = Field(
        None, ge=0, le=100, description="The pieces of `tabm`'s numeric embeddings; 0 for none."
    )
    blur: float | None = Field(
        None,
        ge=0,
        lt=1,
        description="Noise on `tabm`'s categories in training. Less on large data.",
    )
    jitter: float | None = Field(
        None, ge=0, description="Random shifts of a window's levels, in `tcn`, `gru` and `lstm`."
    )
    init: Literal["default", "xavier"] = Field(
        "default",
        description="`xavier` is Xavier for dense and convolution layers, and orthogonal for "
        "recurrent ones.",
    )
    options: Options = Field({}, description="Keyword arguments for your own class.")

    @field_validator("name")
    @classmethod
    def _name_is_known(cls, name: str) -> str:
        known = (*TABLE_MODELS, *SEQUENCE_MODELS)
        if name not in known and not is_class_path(name):
            raise ValueError(
                f"there is no model {name!r}. {did_you_mean(name, known)} Your own is named as "
                "package.module:Class."
            )
        return name

    def chosen(self, for_windows: bool) -> str:
        return self.name or ("tcn" if for_windows else "tabm")

    def check_settings_apply(self, for_windows: bool) -> None:
        name = self.chosen(for_windows)
        if name == "tcn" and len(set(self.hidden or [])) > 1:
            raise ValueError("model.hidden: tcn's layers all have one width. Give that one.")
        applies = {
            "hidden": not self.is_custom and self.name != "linear",
            "dropout": not self.is_custom and self.name != "linear",
            **dict.fromkeys(("members", "bins", "blur"), name == "tabm"),
            "jitter": name in SEQUENCE_MODELS,
            "options": self.is_custom,
        }
        for key, fits in applies.items():
            if not fits and getattr(self, key) not in (None, {}):
                own = " Your own class takes model.options." * self.is_custom
                raise ValueError(f"model.{key} means nothing to {name}. Remove it.{own}")

    @property
    def is_custom(self) -> bool:
        return is_class_path(self.name or "")

"""Fills in the model settings that a spec leaves out, and finds unused ones."""

from ..features.schema import FeatureSchema
from ..spec.model import Model
from ..spec.section import no_effect
from .networks.architecture import TrainingFacts

#: A ranker does the work itself, and takes only a few numbers from the network.
_BESIDE_A_RANKER = {"name": "mlp", "hidden": [16]}


def with_defaults(model: Model, schema: FeatureSchema) -> Model:
    """Returns the model with defaults for this data. It is stored with the weights."""
    only_ranks = all(target.event_vocabulary() for target in schema.targets)
    if only_ranks and not model.model_dump(exclude_defaults=True):
        model = Model.model_validate(_BESIDE_A_RANKER)
    architecture = model.architecture(has_windows=schema.view.is_sequence)
    facts = TrainingFacts(
        rows=schema.rows,
        users=schema.users,
        numeric_features=len(schema.numeric),
        is_forecast=schema.view.horizon > 0,
    )
    settings = architecture.defaults(facts) | model.model_dump(exclude_none=True)
    return Model.model_validate(settings | {"name": architecture.name})


def unused_model_settings(model: Model, schema: FeatureSchema) -> list[str]:
    """Returns a warning for each setting of a kind of feature that the data does not have."""
    warnings = []
    if not schema.numeric:
        numeric_keys = ["bins", "number_width", "peaks", "jitter"]
        warnings += no_effect(model, "model", numeric_keys, "there is no numeric feature")
    if not schema.categorical:
        warnings += no_effect(model, "model", ["blur"], "there is no categorical feature")
    return warnings

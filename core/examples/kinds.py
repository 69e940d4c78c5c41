"""Chooses the kind of example that a spec asks for. `Rows` defines what every kind does."""

from ..spec import Spec
from .cutoffs import UsersAtCutoffs
from .rows import Rows, RowsWithHistory

ExampleKind = Rows


def example_kind(spec: Spec) -> ExampleKind:
    if spec.cutoffs:
        return UsersAtCutoffs(spec, spec.cutoffs)
    return RowsWithHistory(spec) if spec.derives_examples else Rows(spec)

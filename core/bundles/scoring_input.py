"""This module opens the files to score, and checks that they match the model's training data."""

from ..errors import InputError
from ..features.schema import Feature, FeatureSchema
from ..features.selection import (
    check_no_parse_problem,
    check_time,
    check_usable,
    mixes_dates_and_numbers,
)
from ..locations import absolute
from ..spec.data import Data
from ..tables.source import Source, open_source


def needed_columns(schema: FeatureSchema, data: Data) -> list[str]:
    """Returns the columns that scoring reads: the model's inputs, and the keys of each row."""
    users_key = data.users.key if data.users else None
    keys = [name for name in (data.user, data.time, users_key) if name]
    return [*schema.input_columns, *keys]


def open_scoring_input(schema: FeatureSchema, data: Data, destination: str) -> Source:
    """Opens `data.path` with the column types of training. Raises InputError if it does not fit."""
    # Postcodes must stay text even in a file where none happens to start with a zero.
    text_columns = [feature.column for feature in schema.categorical if feature.source == "text"]
    data = data.model_copy(update={"text": text_columns})
    names = needed_columns(schema, data)
    # The table of users is joined only if the files have its key but no user column.
    source = open_source(data.model_copy(update={"users": None}), names)
    if data.users and data.user not in source.names and data.users.key in source.names:
        source = open_source(data, names)
    if any(part.file.uri == absolute(destination) for part in source.parts):
        raise InputError(f"{destination} is one of the inputs. Write the predictions elsewhere.")
    for name in schema.input_columns:
        source.require(name, "The model's inputs")
    user_column = data.user if data.user in source.names else None
    source.infer_schema(names, ids=user_column, training_formats=schema.cell_formats)
    if schema.windows and schema.windows.time:
        check_time(source.columns[schema.windows.time])
    for feature in schema.features:
        _check_column_type(source, feature)
    if not any(part.rows for part in source.parts):
        raise InputError(f"{data.path} has a header but no rows to score.")
    return source


def _check_column_type(source: Source, feature: Feature) -> None:
    column = source.columns[feature.column]
    check_usable(column, as_number=feature.label_encoder() is None)
    if feature.source in ("flag", "timestamp"):
        check_no_parse_problem(column)
    if mixes_dates_and_numbers(feature.source, column.type):
        raise InputError(
            f"Column {column.name!r} was of type {feature.source} in training, but is of type "
            f"{column.type} here. Write it in the same format as in the training data."
        )

"""Scores files with a bundle: a row out for each row in, in order."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from .bundle import Bundle
from .errors import InputError
from .features import FittedTarget, NumberFeature
from .selection import check_plausible, check_usable
from .spec.schema import Data
from .store import locate
from .tables.files import find_files
from .tables.source import Source
from .tables.writing import write_tables


def score_files(bundle: Bundle, data: Data, location: str, destination: str) -> int:
    """Returns the number of rows."""
    source = _open_source(bundle, data, location, destination)
    echoed = [name for name in (data.user, data.time) if name and name in source.schema.names]

    def scored() -> Iterator[pa.Table]:
        for part in source.parts:
            for table in source.tables(part):
                outputs = zip(bundle.layout.targets, bundle.score(table), strict=True)
                predictions = {f"{t.column}_pred": _as_column(t, values) for t, values in outputs}
                yield pa.table({name: table[name] for name in echoed} | predictions)

    return write_tables(scored(), destination)


def _open_source(bundle: Bundle, data: Data, location: str, destination: str) -> Source:
    files, _ = find_files(location)
    store, path = locate(destination)
    if any(file.uri == store.uri(path) for file in files):
        raise InputError(f"{destination} is one of the inputs. Write the predictions elsewhere.")
    features = bundle.layout.features
    needed = [feature.column for feature in features]
    echoed = [name for name in (data.user, data.time) if name]
    # Postcodes stay text in a file where none happens to start with a zero.
    text = [f.column for f in features if f.source == "text" and not isinstance(f, NumberFeature)]
    source = Source(files, data.model_copy(update={"text": text}), [*needed, *echoed])
    for name in needed:
        source.require(name, "The model's features")
    source.survey([*needed, *echoed], ids=data.user if data.user in source.names else None)
    for feature in features:
        column = source.columns[feature.column]
        check_usable(column, as_number=isinstance(feature, NumberFeature) and not feature.meanings)
        if feature.source in ("flag", "timestamp"):
            check_plausible(column)
    if not any(part.rows for part in source.parts):
        raise InputError(f"{location} has a header but no rows to score.")
    return source


def _as_column(target: FittedTarget, predicted: np.ndarray) -> pa.Array:
    if target.task != "multiclass":
        return pa.array(predicted[:, 0])
    classes = pa.array(target.classes)
    kind = {"integer": pa.int64(), "number": pa.float64()}.get(target.source, pa.string())
    return classes.cast(kind).take(predicted.argmax(1))

"""Turns the dict and the DataFrame that `run_pipeline` may be given into a spec and a file."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import yaml

from ...core.documents import checksum
from ...core.errors import InputError
from ...core.spec import Spec
from ...core.spec.document import SpecDocument
from ...core.spec.loading import validate_spec

if TYPE_CHECKING:
    import pandas as pd


def spec_from_python(
    spec: Spec | Mapping[str, Any], frame: "pd.DataFrame | None", store: str
) -> Spec:
    if not isinstance(spec, Spec):
        spec = _parse_dict(spec, has_frame=frame is not None)
    if frame is None:
        return spec
    data = spec.data.model_copy(update={"path": _store_frame(frame, spec, store)})
    return spec.model_copy(update={"data": data})


def _parse_dict(fields: Mapping[str, Any], has_frame: bool) -> Spec:
    if not isinstance(fields, Mapping):
        raise InputError(
            f"The spec must be a Spec or a dict, and not a {type(fields).__name__}. Read a file "
            "with load_spec, and give a DataFrame as `data=`."
        )
    try:
        text = yaml.safe_dump(dict(fields))
    except yaml.YAMLError as error:
        raise InputError(
            f"The spec holds a {type(error.args[-1]).__name__}. Use only text, numbers, lists and "
            "dicts in it, and give a DataFrame as `data=`."
        ) from None
    document = SpecDocument(text, "The spec", folder=".", extending=())
    return validate_spec(document, ["data.path=DataFrame"] if has_frame else [])


def _store_frame(frame: "pd.DataFrame", spec: Spec, location: str) -> str:
    """Names the file by its content, so that the same frame again gives an unchanged run."""
    import pandas as pd
    import pyarrow as pa

    from ...core.features.parse_options import ParseOptions
    from ...core.io.users.forgotten_users import ForgottenUsers
    from ...core.io.writing import to_parquet
    from ...core.serving.scorer import frame_to_table
    from ...core.store import open_store

    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"`data` must be a pandas DataFrame, and not a {type(frame).__name__}.")
    # A named index, such as the user after `set_index`, is a column like the others.
    index_names = [name for name in frame.index.names if name and name not in frame.columns]
    frame = frame.reset_index(index_names) if index_names else frame
    store = open_store(location)
    store.prepare()
    forgotten = ForgottenUsers.load(store, spec.name)
    try:
        table = frame_to_table(frame, ParseOptions(user=spec.data.user))
        content = to_parquet(forgotten.drop_rows(table, spec.data.user))
    except (pa.ArrowException, ValueError) as error:
        raise InputError(
            f"Cannot read the DataFrame: {error}. Give each column a unique name and values of "
            "one type."
        ) from None
    path = f"{spec.name}/frames/{checksum(content)[:16]}.parquet"
    if store.size(path) != len(content):
        store.write(path, content)
    return store.uri(path)

"""Reads a table as the split step does, without running a job."""

from userfold.core.features.selection import check_no_parse_problem
from userfold.core.io.input_files import find_inputs
from userfold.core.io.source import Source
from userfold.core.spec.data import Data


def open_location(location, **settings):
    source = open_source(Data(path=str(location), user="user", **settings), ["user"])
    source.infer_schema(ids="user")
    return source


def open_table(folder, content, **settings):
    """Saves text or bytes as a file, and infers its schema."""
    file = folder / "table.data"
    file.write_bytes(content.encode() if isinstance(content, str) else content)
    return open_location(file, **settings)


def rows_of(source):
    for column in source.columns.values():
        check_no_parse_problem(column)
    tables = [table for part in source.parts for table in source.tables(part)]
    return [row for table in tables for row in table.to_pylist()]


def read_rows(folder, content, **settings):
    return rows_of(open_table(folder, content, **settings))


def open_source(data, spec_names):
    inputs = find_inputs(data)
    return Source(inputs.files, data, spec_names, inputs.lookup_files)

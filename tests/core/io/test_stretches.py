"""A large file is cut into stretches, and reads the same as it would in one piece."""

import codecs
import csv
import gzip
import io
import json
import random
import resource
from collections import Counter
from unittest import mock

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.tables import open_location, open_table, read_rows, rows_of

from userfold.core import InputError
from userfold.core.io import scratch
from userfold.core.io.formats import delimited, json_lines
from userfold.core.io.formats.csv_dialect import protect_backslashes
from userfold.core.io.formats.text import TextFile
from userfold.core.io.formats.text_stretches import lines_to_end_of_row
from userfold.core.io.repeated_rows import find_repeated_rows
from userfold.core.spec.pods import RAY_JOB_VARIABLE
from userfold.core.store import open_store

NOTES = ["plain", "a,b", "two\nlines", 'say "hi"', '"', "\n", "1,2,3\n4,5", "", "Köln €", "a\r\nb"]


@pytest.fixture
def cut(monkeypatch):
    """Returns a function that calls another while files of a few thousand bytes count as large."""

    def call(function, *arguments, **options):
        with monkeypatch.context() as patch:
            patch.setattr("userfold.core.io.parts._SMALL_FILE_BYTES", 0)
            patch.setattr("userfold.core.io.parts.BYTES_IN_STRETCH", 5000)
            patch.setattr("userfold.core.io.parts.CELLS_IN_STRETCH", 1000)
            patch.setattr("userfold.core.io.formats.text_stretches.MAX_LINE_BYTES", 500)
            return function(*arguments, **options)

    return call


def outcome(folder, content, **settings):
    """Returns the number of parts that have rows, and all that a reader of the table can see."""
    source = open_table(folder, content, **settings)
    seen = rows_of(source), source.columns, source.skipped()
    return sum(part.rows > 0 for part in source.parts), seen


def as_csv(notes=NOTES, rows=1500, **dialect):
    rng, text = random.Random(0), io.StringIO()
    writer = csv.writer(text, **{"lineterminator": "\n"} | dialect)
    writer.writerow(["user", "note", "x"])
    writer.writerows([number, rng.choice(notes), number / 4] for number in range(rows))
    return text.getvalue()


def as_json(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


RECORDS = [
    {"user": n, "note": NOTES[n % 10]} | ({"late": n} if n > 700 else {}) for n in range(900)
]
PLAIN = as_csv(["a", "b"])
JAPANESE = as_csv(
    ["表\nソ", "能,表"]
)  # In Shift JIS, these characters end with a backslash's byte.
FILES = {
    "no quotes": (PLAIN, {}),
    "no final line break": (PLAIN.rstrip(), {}),
    "quoted line breaks": (as_csv(), {}),
    "all quoted": (as_csv(quoting=csv.QUOTE_ALL), {}),
    "tabs": (as_csv(delimiter="\t"), {}),
    "CRLF and a BOM": (as_csv(lineterminator="\r\n").encode("utf-8-sig"), {}),
    "UTF-16": (as_csv(lineterminator="\r\n").encode("utf-16"), {}),
    "UTF-16 BE": (codecs.BOM_UTF16_BE + as_csv(["Āਊ\n,a", "Āਊ"]).encode("utf-16-be"), {}),
    "UTF-32": (as_csv().encode("utf-32"), {}),
    "cp1252": (as_csv().encode("cp1252"), {"encoding": "cp1252"}),
    "Shift JIS": (JAPANESE.encode("shift_jis"), {"encoding": "shift_jis"}),
    "a title and totals": ("Export\n\n" + PLAIN + "Total,,7\n", {}),
    "joined files": ("\ufeff".join([as_csv(rows=50, quoting=csv.QUOTE_ALL)] * 20), {}),
    "stray quotes": (PLAIN.replace("7,a,", '7,5" disk,'), {}),
    "quoting: none": (PLAIN.replace(",a,", ',"a,'), {"quoting": "none"}),
    "escaped line breaks": (PLAIN.replace(",a,", ",a\\\nb,"), {"quoting": "backslash"}),
    "whitespace": (PLAIN.replace(",a,", ',"a b",').replace(",", "  "), {}),
    "no header": (PLAIN.partition("\n")[2], {"columns": ["user", "note", "x"]}),
    "JSON Lines": (as_json(RECORDS), {}),
    "JSON Lines in UTF-16": (as_json(RECORDS).replace("\n", "\r\n").encode("utf-16"), {}),
    "a filter": (as_csv(), {"filter": "x > 100", "derive": {"y": "x * 2"}}),
}


@pytest.mark.parametrize("name", FILES)
def test_stretches_give_the_rows_of_the_whole_file(tmp_path, cut, name):
    content, settings = FILES[name]
    parts, seen = cut(outcome, tmp_path, content, **settings)
    assert parts > 1 and len(seen[0]) >= 900
    assert (1, seen) == outcome(tmp_path, content, **settings)


@pytest.mark.parametrize(
    ("content", "settings"),
    [
        (gzip.compress(as_csv(rows=4000).encode(), 0), {}),
        (JAPANESE.encode("iso2022_jp"), {"encoding": "iso2022_jp"}),
        (PLAIN.replace("\n", "\r"), {}),
        (as_csv(["\n"], rows=2000), {}),  # No line shows whether its quote opens or closes.
    ],
    ids=["compressed", "stateful encoding", "carriage returns", "ambiguous quotes"],
)
def test_a_file_without_a_safe_cut_is_read_in_one_piece(tmp_path, cut, content, settings):
    assert cut(outcome, tmp_path, content, **settings) == outcome(tmp_path, content, **settings)


def test_an_unsafe_cut_is_left_out_and_the_others_are_made(tmp_path, cut):
    content = PLAIN + '1,"\n",2\n' * 2000 + PLAIN.partition("\n")[2]
    rows = [part.rows for part in cut(open_table, tmp_path, content).parts]
    assert rows[0] and 0 in rows and rows[-1]
    assert cut(outcome, tmp_path, content)[1] == outcome(tmp_path, content)[1]


def test_a_cell_over_the_limit_is_refused_if_it_is_cut(tmp_path, cut):
    content = PLAIN + '1,"' + "2,a,3\n" * 2000 + '",4\n' + PLAIN.partition("\n")[2]
    with pytest.raises(InputError, match="line 1502 opens a quote"):
        cut(outcome, tmp_path, content)


def test_a_cut_is_the_end_of_a_row_for_every_parser():
    def parse(text, **dialect):
        return list(csv.reader(io.StringIO(text, newline=None), **dialect))

    rng, counts = random.Random(0), Counter()
    for _ in range(4000):
        before, after = (
            "".join(
                rng.choices(['"', '"', ",", "\n", "\n", "a", "a", " ", "\\", "\r", "\ufeff"], k=k)
            )
            for k in (8, 24)
        )
        lines = lines_to_end_of_row(after + "\n", ",")
        counts[lines is None] += 1
        if lines is None:
            continue
        head = before + "\n" + "\n".join(after.split("\n")[:lines]) + "\n"
        head = io.StringIO(head, newline=None).read().replace("\ufeff", "")
        for is_padded in (False, True):
            assert parse(head + "next", skipinitialspace=is_padded)[-1] == ["next"]
            escaped = protect_backslashes(head, ",") + "next"
            assert parse(escaped, skipinitialspace=is_padded, escapechar="\\")[-1] == ["next"]
    assert min(counts.values()) > 1000


LONG = as_csv(lineterminator="\r\n")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (LONG + "1,a,2.5O\n", "is not a number"),
        (LONG + "1,a\n", "has 2 cells"),
        (LONG + '1,"open,2\n', "opens a quote"),
        (LONG.encode() + b"1,\xff,2\n", "is not valid utf-8"),
        ((LONG + "1,a\n").encode("utf-16"), "has 2 cells"),
        (as_json(RECORDS) + '{"user": \n', "is not one JSON object"),
    ],
    ids=lambda value: value if len(value) < 40 else "",
)
def test_an_error_names_the_line_in_the_whole_file(tmp_path, cut, content, message):
    with pytest.raises(InputError, match=rf"line \d{{3,}}.* {message}") as whole:
        outcome(tmp_path, content)
    with pytest.raises(InputError) as in_stretches:
        cut(outcome, tmp_path, content)
    assert str(in_stretches.value) == str(whole.value)


COLUMNS = {
    "fractions come last": ["1"] * 2999 + ["1.5"],
    "fractions come first": ["1.5"] + ["1"] * 2999,
    "empty at the end": ["2024-01-31"] * 1000 + [""] * 2000,
    "empty at the start": [""] * 2000 + ["2024-01-31"] * 1000,
    "one date shows the order": ["13/01/2024"] + ["02/01/2024"] * 2999,
    "one code": ["007"] + ["12"] * 2999,
    "text comes first": ["a"] * 1000 + ["1"] * 2000,
    "a placeholder": ["9999-12-31"] + ["2024-01-31"] * 2999,
}


@pytest.mark.parametrize("kind", ["csv", "parquet"])
@pytest.mark.parametrize("name", COLUMNS)
def test_a_columns_type_follows_from_all_stretches(tmp_path, cut, name, kind):
    table, file = pa.table({"user": range(3000), "a": COLUMNS[name]}), io.BytesIO()
    pq.write_table(table, file, row_group_size=500)
    content = file.getvalue() if kind == "parquet" else table.to_pandas().to_csv(index=False)
    parts, seen = cut(outcome, tmp_path, content)
    assert parts > 1 and (1, seen) == outcome(tmp_path, content)


def test_a_run_of_bad_cells_across_a_cut_does_not_make_a_column_text(tmp_path, cut):
    cells = ["1.5"] * 6000
    cells[2600:3150] = ["bad"] * 550
    content = "user,a\n" + "".join(f"1,{cell}\n" for cell in cells)
    rows_before = pd.Series(
        [part.rows for part in cut(open_table, tmp_path, content).parts]
    ).cumsum()
    assert rows_before.between(2600, 3150 - 256).any()
    with pytest.raises(InputError, match="line 2602, column 'a': 'bad' is not a number"):
        cut(outcome, tmp_path, content)


def test_text_in_wide_characters_is_cut_too():
    assert lines_to_end_of_row("1,東京都\n" * 100_000, ",") == 100_000


def test_a_file_that_changes_between_its_stretches_is_refused(tmp_path, cut):
    path = tmp_path / "table.csv"
    path.write_text(PLAIN)
    source = cut(open_location, path)
    path.write_text(PLAIN.replace("\n", "\n1", 3))
    with pytest.raises(InputError, match="changed while"):
        rows_of(source)


def test_stretches_are_read_from_s3(tmp_path, cut, bucket):
    open_store(bucket).write("table.csv", as_csv().encode())
    source = cut(open_location, f"{bucket}/table.csv")
    assert len(source.parts) > 1 and rows_of(source) == read_rows(tmp_path, as_csv())


@pytest.mark.parametrize("settings", [{}, {"filter": "x > 1"}])
def test_only_a_ray_job_reads_new_json_lines(job, cut, monkeypatch, settings):
    records = [{"user": number % 50, "x": number, "y": number % 7} for number in range(900)]
    job.write(as_json(records), file="data.jsonl", data=settings)
    parse = mock.Mock(side_effect=json_lines._parse_at_once)
    monkeypatch.setattr(json_lines, "_parse_at_once", parse)
    monkeypatch.setattr(json_lines, "_BLOCK_SIZE", 4000)
    monkeypatch.setenv(RAY_JOB_VARIABLE, "[]")
    submit = mock.Mock(side_effect=InputError("submitted"))
    monkeypatch.setattr("userfold.components.ray_job.submitting.run_as_ray_job", submit)
    cut(job.run, until="snapshot")
    with pytest.raises(InputError, match="submitted"):
        cut(job.call, "split-by-user")
    assert parse.call_count == 1  # The first block shows the snapshot its columns.

    monkeypatch.delenv(RAY_JOB_VARIABLE)
    cut(job.run, until="split-by-user")
    monkeypatch.setenv(RAY_JOB_VARIABLE, "[]")
    cut(job.call, "split-by-user")
    assert submit.call_count == 1  # No job is started to reuse an output.


@pytest.mark.parametrize("has_room", [True, False])
def test_later_passes_take_the_rows_of_the_first(tmp_path, monkeypatch, has_room):
    def one_more_pass(source):
        chunks = list(source.chunks(source.parts[0], source.names))
        return [table for table, _ in chunks], chunks[-1].locate_row(3), source.skipped()

    content = "Title\n" + as_csv() + ",,\n"
    monkeypatch.setattr(TextFile.blocks, "__defaults__", (5000, False))
    expected = one_more_pass(open_table(tmp_path, content))
    monkeypatch.setattr(delimited, "_MIN_BYTES_KEPT", 0)
    monkeypatch.setattr(scratch, "_MAX_OPTIONAL_BYTES", 1_000_000 if has_room else 5000)
    source = open_table(tmp_path, content)
    with mock.patch.object(delimited.csv, "read_csv", wraps=delimited.csv.read_csv) as parse:
        assert one_more_pass(source) == expected
    assert parse.call_count == (1 if has_room else len(expected[0])) and len(expected[0]) > 3


def test_a_disk_that_fills_up_only_ends_the_keeping_of_rows(tmp_path, monkeypatch):
    for name in ("a.csv", "b.csv", "c.csv"):
        (tmp_path / name).write_text(PLAIN)
    expected = rows_of(open_location(tmp_path))
    monkeypatch.setattr(delimited, "_MIN_BYTES_KEPT", 0)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, limits[1]))
    try:
        source = open_location(tmp_path)
        rows = rows_of(source)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert rows == expected
    assert 0 < sum(bool(part.reader._kept) for part in source.parts) < 3


def test_a_second_delivery_is_counted_by_files(tmp_path, cut):
    rows = pd.DataFrame({"user": range(2000), "day": range(2000), "x": 1.5})
    rows.to_csv(tmp_path / "a.csv")
    rows[500:].reset_index(drop=True).to_csv(tmp_path / "b.csv")

    def message():
        return find_repeated_rows(open_location(tmp_path), "user", "day")

    assert cut(message) == message() and "the same 1,500 rows" in message()

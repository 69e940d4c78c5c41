"""A file as people save it reads the same as a clean one, or is refused with the cause."""

import codecs
import gzip
import io
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.tables import open_source

from userfold.core import InputError, load_spec
from userfold.core.features.selection import check_no_parse_problem
from userfold.core.io.formats import text as text_files
from userfold.core.spec import parse_spec
from userfold.core.spec.data import Data

CLEAN = """\
user,day,price,city,paid
1,2025-03-24,1234.5,Köln,true
2,2025-04-03,-0.25,"Paris, TX",false
3,2025-12-31,,Zürich,true
"""
FRAME = pd.read_csv(io.StringIO(CLEAN))
NAMES = list(FRAME)


def read(tmp_path, content, **settings):
    file = tmp_path / "table.data"
    file.write_bytes(content.encode() if isinstance(content, str) else content)
    source = open_source(Data(path=str(file), user="user", **settings), NAMES)
    source.require("user", "data.user")
    source.infer_schema(ids="user")
    for column in source.columns.values():
        check_no_parse_problem(column)
    rows = []
    for part in source.parts:
        for table in source.tables(part):
            rows += table.to_pylist()
    return rows


def arrow_ipc(new_writer):
    sink = pa.BufferOutputStream()
    table = pa.Table.from_pandas(FRAME)
    with new_writer(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()


def with_dates_as(date_format):
    return FRAME.assign(day=pd.to_datetime(FRAME.day).dt.strftime(date_format)).to_csv(index=False)


MISSING_SPELLINGS = ["NA", "N/A", "null", "NaN", "-", "?"]
DATE_FORMATS = [
    *("%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%Y/%m/%d", "%d-%b-%Y"),
    *("%B %d, %Y", "%Y-%m-%dT00:00:00", "%m/%d/%Y 12:00 AM"),
]
VARIANTS = {
    "tabs": FRAME.to_csv(index=False, sep="\t"),
    "pipes": FRAME.to_csv(index=False, sep="|"),
    "whitespace": FRAME.to_csv(index=False, sep=" ", na_rep="NA").replace("\n", "  \n "),
    "decimal commas": FRAME.to_csv(index=False, sep=";", decimal=","),
    "sep line": "sep=;\n" + FRAME.to_csv(index=False, sep=";"),
    "thousands": CLEAN.replace("1234.5", '"1,234.5"'),
    "thousands with points": CLEAN.replace("1234.5", '"1.234,5"').replace("-0.25", '"-0,25"'),
    "currency": CLEAN.replace("1234.5", "$1234.5").replace("-0.25", "\u2212$0.25"),
    "minus in brackets": CLEAN.replace("-0.25", "(0.25)"),
    "minus behind": CLEAN.replace("-0.25", "0.25-"),
    "nul padding": CLEAN.replace("Köln", "Köln\0"),
    "byte-order mark": codecs.BOM_UTF8 + CLEAN.encode(),
    "two byte-order marks": 2 * codecs.BOM_UTF8 + CLEAN.encode(),
    "decomposed accents": CLEAN.replace("ö", "o\u0308"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "title": "Sales, by user\nExported 2025\n\n" + CLEAN,
    "padded title": "Sales,,,,\n,,,,\n" + CLEAN,
    "blank rows": CLEAN.replace("\n2", "\n\n,,,,\n  \n2") + "\n\n",
    "comment": CLEAN.replace("\n2", "\n# checked\n2"),
    "header case": CLEAN.replace("user,day,price", " User ,DAY,  Price"),
    "spaces after commas": CLEAN.replace(",", ", ").replace(",  TX", ", TX"),
    "all quoted": FRAME.to_csv(index=False, quoting=1),
    "upper-case booleans": CLEAN.replace("true", "TRUE").replace("false", "False"),
    **{f"missing as {text}": CLEAN.replace(",,", f",{text},") for text in MISSING_SPELLINGS},
    **{f"dates {date_format}": with_dates_as(date_format) for date_format in DATE_FORMATS},
    "gzip": gzip.compress(CLEAN.encode()),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "json lines": "// a comment\n" + FRAME.to_json(orient="records", lines=True),
    "parquet": FRAME.to_parquet(),
    "arrow file": arrow_ipc(pa.ipc.new_file),
    "arrow stream": arrow_ipc(pa.ipc.new_stream),
}


def test_the_clean_file(tmp_path):
    row = read(tmp_path, CLEAN)[1]
    assert list(row.values()) == [2, pd.Timestamp("2025-04-03"), -0.25, "Paris, TX", False]


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_variant_reads_like_the_clean_file(tmp_path, variant):
    assert read(tmp_path, VARIANTS[variant]) == read(tmp_path, CLEAN)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_unicode_needs_no_setting(tmp_path, encoding):
    assert read(tmp_path, CLEAN.encode(encoding)) == read(tmp_path, CLEAN)


@pytest.mark.parametrize("encoding", ["cp1252", "cp850"])
def test_another_encoding_than_unicode_needs_the_setting(tmp_path, encoding):
    with pytest.raises(InputError, match=r"table\.data.* data\.encoding"):
        read(tmp_path, CLEAN.encode(encoding))
    assert read(tmp_path, CLEAN.encode(encoding), encoding=encoding) == read(tmp_path, CLEAN)


@pytest.mark.parametrize("setting", ["utf-8", "utf-16", "utf-32", "klingon", "hex"])
def test_a_wrong_encoding_setting_is_refused(tmp_path, setting):
    with pytest.raises(InputError, match=setting) as refusal:
        read(tmp_path, CLEAN.encode("cp1252"), encoding=setting)
    assert "data.encoding" in str(refusal.value)


def test_a_file_that_mixes_encodings_is_refused(tmp_path):
    content = "user,city\n1,Köln\n".encode() + "2,Zürich\n".encode("cp1252")
    with pytest.raises(InputError, match=r"line 3 is not valid utf-8.* data\.encoding"):
        read(tmp_path, content)


def test_an_invalid_byte_far_into_the_file_is_refused_with_its_line(tmp_path, monkeypatch):
    monkeypatch.setattr(text_files.TextFile.blocks, "__defaults__", (100_000, False))
    text = "user,city\n" + "1,Bonn\n" * 50_000 + "2,„groß“ Köln\n"
    assert read(tmp_path, text)[-1]["city"] == "„groß“ Köln"
    with pytest.raises(InputError, match=r"line 50002 .*UTF-8"):
        read(tmp_path, text.encode("cp1252"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_blocks_never_cut_a_character(tmp_path, monkeypatch, encoding):
    monkeypatch.setattr(text_files.TextFile.blocks, "__defaults__", (7, False))
    text = "user,city\r\n" + "1,Köln €\r\n" * 20
    rows = read(tmp_path, text.encode(encoding), encoding=encoding)
    assert rows == [{"user": 1, "city": "Köln €"}] * 20


@pytest.mark.parametrize("end", ["\n", ",\n"])
def test_a_file_without_a_header_takes_names(tmp_path, end):
    rows = read(tmp_path, CLEAN.partition("\n")[2].replace("\n", end), columns=NAMES)
    assert [{name: row[name] for name in NAMES} for row in rows] == read(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("text", "setting", "values"),
    [
        ("user,a\n1,03/04/2025\n", "date_order", {"dmy": "2025-04-03", "mdy": "2025-03-04"}),
        ("user;a\n1;1.234\n", "decimal", {".": "1.234", ",": "1234"}),
        ('user,a\n1,"1,234"\n', "decimal", {".": "1234", ",": "1.234"}),
    ],
)
def test_an_ambiguous_cell_names_the_setting_that_settles_it(tmp_path, text, setting, values):
    with pytest.raises(InputError, match=rf"line 2, column 'a': .* Set data.{setting}"):
        read(tmp_path, text)
    for choice, value in values.items():
        assert str(read(tmp_path, text, **{setting: choice})[0]["a"]).startswith(value)


LONG_FILE = "Title\nuser,note,a\n" + '1,"two\nlines",1.5\n\n' * 400


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (LONG_FILE + "2,x,1.5O\n", r"table.data, line 1203, column 'a': '1.5O' is not a number"),
        (LONG_FILE + "2,x\n", "line 1203 has 2 cells where the header has 3"),
        ('user,a\n1,b\n2,"open\n3,c\n', "line 3 opens a quote that never closes"),
        ("user,a\n" + "1,2025-01-01\n" * 20 + "1,2025-02-30\n", "line 22.* is not a date"),
        ('{"user": 1}\n\n{"user": 2\n', "line 3 is not one JSON object"),
        ('[\n {"user": 1}]', "JSON Lines"),
        ("1 2 3\n4 5 6\n", "no header.* 3 columns in data.columns"),
        ("user,a,a\n1,2,3\n", "several columns called 'a'"),
        (b"PK\3\4....", "Excel"),
        (bytes(range(256)) * 9, "is not .*text"),
        (FRAME.to_parquet()[:-20], "damaged or cut short"),
        (gzip.compress(LONG_FILE.encode())[:-12], "damaged or cut short"),
        ("\n \n", "is blank"),
        (",".join(f"c{n}" for n in range(10_001)), "the limit is 10,000"),
        ("user,a\n1," + "x" * 3_000_000, "line 2 is over 1 MiB"),
    ],
    ids=lambda value: "" if len(value) > 60 or isinstance(value, bytes) else None,
)
def test_an_error_names_its_cause_and_location(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content)


def test_blocks_never_cut_a_quoted_cell_or_lose_count_of_lines(tmp_path, monkeypatch):
    monkeypatch.setattr(text_files.TextFile.blocks, "__defaults__", (97, False))
    rows = read(tmp_path, LONG_FILE)
    assert (len(rows), {row["note"] for row in rows}) == (400, {"two\nlines"})
    with pytest.raises(InputError, match="line 1203, column 'a'"):
        read(tmp_path, LONG_FILE + "2,x,1.5O\n")


def test_half_an_emoji_in_json_stays_as_written(tmp_path):
    rows = read(tmp_path, r'{"user": 1, "a\ud83d": "cut \ud83d", "b": "\ud83d\ude00"}')
    assert rows == [{"user": 1, r"a\ud83d": r"cut \ud83d", "b": "\U0001f600"}]


@given(
    st.lists(st.sampled_from([*',;\t"\n\n {}:.-#\0é', "user", "a", "1", "03/04/2025", "NA", "\r"]))
)
def test_any_text_is_read_or_refused(tmp_path_factory, pieces):
    try:
        rows = read(tmp_path_factory.mktemp("fuzz"), "user,a\n" + "".join(pieces))
    except InputError as error:
        assert "table.data" in str(error)
    else:
        assert len(rows) <= 1 + pieces.count("\n") + pieces.count("\r")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_spec_as_windows_saves_it(tmp_path, encoding):
    text = "name: a\r\ndata:\xa0{path: d, user: größe}\r\ntargets: [{column: y, task: binary}]\r\n"
    (tmp_path / "spec.yaml").write_bytes(text.encode(encoding))
    assert load_spec(tmp_path / "spec.yaml").data.user == "größe"


def test_a_spec_in_another_encoding_is_refused(tmp_path):
    (tmp_path / "spec.yaml").write_bytes("name: für\n".encode("cp1252"))
    with pytest.raises(InputError, match="Save it as UTF-8"):
        load_spec(tmp_path / "spec.yaml")


@pytest.mark.parametrize(
    "text",
    [
        "a: " + "[" * 100_000,
        "#" * 5_000_000,
        "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12)),
        "a: &a [*a]",
    ],
    ids=["deep", "long", "aliases", "loop"],
)
def test_a_spec_past_the_limits_is_refused(text):
    with pytest.raises(InputError, match="limit"):
        parse_spec(text)


def test_a_list_in_one_column_does_not_decide_the_decimal_mark_of_another(tmp_path):
    with pytest.raises(InputError, match=r"column 'x'.* data.decimal"):
        read(tmp_path, 'user,x,tags\n1,1.234,"1,2"\n2,12.500,3\n')


@pytest.mark.parametrize("position", [3, 256, 501])
def test_one_date_without_a_time_among_many_with(tmp_path, position):
    cells = list(pd.date_range("2025-03-13", periods=1000, freq="min").strftime("%d/%m/%Y %H:%M"))
    cells[position] = "14/03/2025"
    rows = read(tmp_path, "user,at\n" + "".join(f"1,{cell}\n" for cell in cells))
    assert rows[position]["at"] == pd.Timestamp("2025-03-14")


def test_a_number_that_means_missing_in_either_spelling(tmp_path):
    rows = read(tmp_path, "user,x\n1,-999.0\n2,-999\n3,0.5\n", missing=["-999"])
    assert [row["x"] for row in rows] == [None, None, 0.5]


def test_long_decimals_and_durations_are_numbers(tmp_path):
    age = pa.array([Decimal(42)], pa.decimal128(38))
    wait = pa.array([250], pa.duration("ms"))
    sink = io.BytesIO()
    pq.write_table(pa.table({"user": age, "age": age, "wait": wait}), sink)
    assert read(tmp_path, sink.getvalue()) == [{"user": 42, "age": 42, "wait": 0.25}]

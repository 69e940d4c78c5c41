"""What common exporters and `cat` write is read whole, or refused with the cause."""

import csv
import gzip
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.tables import open_location, open_table, read_rows, rows_of

from userfold.core import InputError

HEADER = "user,note,x\n"
FIRST, SECOND = "1,a,0.5\n2,b,1.5\n", "3,c,2.5\n"
ROWS = [
    {"user": 1, "note": "a", "x": 0.5},
    {"user": 2, "note": "b", "x": 1.5},
    {"user": 3, "note": "c", "x": 2.5},
]
QUOTED_HEADER = '"user","note","x"\n'
WHOLE = {
    "cat": HEADER + FIRST + HEADER + SECOND,
    "cat of empty files": HEADER + HEADER + FIRST + SECOND + HEADER,
    "cat with marks": f"\ufeff{QUOTED_HEADER}{FIRST}\ufeff{QUOTED_HEADER}{SECOND}",
    "cat of gzip": gzip.compress((HEADER + FIRST).encode())
    + gzip.compress((HEADER + SECOND).encode()),
    "cat in another case": HEADER + FIRST + "User, NOTE,X\r\n" + SECOND,
    "cat with spaces": (HEADER + FIRST + HEADER + SECOND).replace(",", "  "),
    "cat of json lines": "".join(f"\ufeff{row}\n".replace("'", '"') for row in ROWS),
    "copy /a": HEADER + FIRST + SECOND + "\x1a",
    "psql": (HEADER + "-----+---+--\n" + FIRST + SECOND + "(3 rows)\n").replace(",", " | "),
    "sqlcmd": HEADER + "----,----,-\n" + FIRST + SECOND + "\n(3 rows affected)\n",
    "pg_dump": (HEADER + FIRST + SECOND + "\\.\n").replace(",", "\t"),
}


@pytest.mark.parametrize("name", WHOLE)
def test_lines_that_are_not_rows_are_skipped(tmp_path, name):
    assert read_rows(tmp_path, WHOLE[name]) == ROWS


def test_repeated_headers_are_counted_and_keep_the_line_numbers(tmp_path):
    source = open_table(tmp_path, (HEADER + FIRST) * 10 + "3,c,oops\n")
    assert source.skipped() == {"repeated headers": 9}
    assert "line 31, column 'x'" in source.columns["x"].problem


def test_rows_that_only_resemble_a_header_or_a_rule_stay(tmp_path):
    rows = read_rows(tmp_path, "user,note\n-,-\nuser,user\nuser,b\n--,----\n")
    assert [row["note"] for row in rows] == ["-", "user", "b", "----"]


@pytest.mark.parametrize(
    "notes",
    [
        ['"Best lamp', "desk", 'screen 24"', "shelf"],
        ['"Best lamp', 'screen 24"', "desk", "shelf"],
        ["desk", '"Best lamp', "shelf", "chair"],
        ['"Best lamp', "desk", 'a 24" screen', '"'],
        ["desk", "shelf", "chair", '"open'],
    ],
)
@pytest.mark.parametrize("layout", ["{user}\t{note}\t{x}\n", "{user}\t{x}\t{note}\n"])
def test_stray_quotes_between_tabs_are_text(tmp_path, notes, layout):
    rows = [{"user": index, "note": note, "x": 1} for index, note in enumerate(notes)]
    lines = [layout.format(**row) for row in [{name: name for name in rows[0]}, *rows]]
    assert read_rows(tmp_path, "".join(lines)) == rows


def test_two_stray_quotes_on_one_line_of_tabs(tmp_path):
    rows = read_rows(tmp_path, 'user\ta\tb\n1\t"Best\t24"\n2\tdesk\t"wide"\n')
    assert [(row["a"], row["b"]) for row in rows] == [('"Best', '24"'), ("desk", "wide")]


def test_stray_quotes_between_commas_need_the_setting(tmp_path):
    text = HEADER + '1,a,1\n2,"Best,2\n3,b,3\n4,24",4\n'
    with pytest.raises(InputError, match=r"line 3 opens a quote.* data.quoting: none"):
        read_rows(tmp_path, text)
    notes = [row["note"] for row in read_rows(tmp_path, text, quoting="none")]
    assert notes == ["a", '"Best', "b", '24"']
    assert len(read_rows(tmp_path, text, quoting="standard")) == 2


def test_the_backslashes_that_spark_writes(tmp_path):
    text = HEADER + '1,"24\\"",1\n2,plain,\\N\n3,"say \\"a, b\\"",3\n4,"C:\\\\",4\n'
    rows = read_rows(tmp_path, text)
    assert [row["note"] for row in rows] == ['24"', "plain", 'say "a, b"', "C:\\"]
    assert [row["x"] for row in rows] == [1, None, 3, 4]


def test_the_backslashes_that_mysql_writes_need_the_setting(tmp_path):
    text = HEADER + "1,a\\,b,\\N\n2,two\\\nlines,2\n"
    with pytest.raises(InputError, match=r"line 2 has 4 cells.* data.quoting: backslash"):
        read_rows(tmp_path, text)
    rows = read_rows(tmp_path, text, quoting="backslash")
    assert [(row["note"], row["x"]) for row in rows] == [("a,b", None), ("two\nlines", 2)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER + FIRST + "user,x,note\n3,2.5,c\n", "line 4 repeats the header .* another order"),
        (HEADER + FIRST + "user,note,x,z\n3,c,2.5,1\n", "line 4 .* a file with other columns"),
        (HEADER + FIRST.strip() + HEADER + SECOND, "line 3 .* without a final line break"),
        (HEADER + '1,"a,1\n2,"b",2\n3,"c, d",3\n', "line 2 opens a quote that never closes"),
        ('"user" "x"\n"1" 7 0.5\n"2" 8 1.5\n', "row.names = FALSE"),
    ],
)
def test_what_cannot_be_read_whole_is_refused_with_its_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_rows(tmp_path, text)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(st.text('a",\t\n\\ ', max_size=5), min_size=1, max_size=5), st.sampled_from(",\t"))
def test_a_standard_file_is_never_misread(tmp_path_factory, texts, delimiter):
    notes = [f"<{text}>" for text in texts]
    file = io.StringIO()
    writer = csv.writer(file, delimiter=delimiter)
    writer.writerows([("user", "note", "x"), *((1, note, 2) for note in notes)])
    name = "tab" if delimiter == "\t" else delimiter
    rows = read_rows(
        tmp_path_factory.mktemp("csv"), file.getvalue(), delimiter=name, quoting="standard"
    )
    assert [row["note"] for row in rows] == notes


def test_a_last_row_of_totals_is_skipped_and_counted(tmp_path):
    source = open_table(tmp_path, "user,kind,amount\n1,a,2.5\n2,b,3\nGrand Total,,5.5\n")
    assert [row["user"] for row in rows_of(source)] == [1, 2]
    assert source.skipped() == {"rows of totals": 1}
    assert len(read_rows(tmp_path, "user,brand,litres\n1,Total,2.5\n2,Total,3\n")) == 2
    assert len(read_rows(tmp_path, "user,brand,litres\n1,Shell,2.5\n2,Total,3\n")) == 2


@pytest.mark.parametrize("name", ["march.csv.zip", "april.csv.1", "april.csv.2.gz"])
def test_a_packed_or_rotated_table_is_not_left_out(tmp_path, name):
    for file in ("april.csv", "april.csv.zip", "notes.xlsx"):
        (tmp_path / file).write_text("user,a\n1,2\n")
    assert len(rows_of(open_location(tmp_path))) == 1
    (tmp_path / name).write_text("user,a\n1,2\n")
    with pytest.raises(InputError, match="its rows would be left out"):
        open_location(tmp_path)

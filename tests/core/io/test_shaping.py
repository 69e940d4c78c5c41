"""`join`, `derive` and `filter`, as a source applies them."""

import pickle
import subprocess
import sys

import pandas as pd
import pyarrow as pa
import pytest
import yaml
from support.messages import assert_names

from userfold.core.errors import InputError
from userfold.core.io.files import TableInMemory
from userfold.core.io.input_files import find_inputs
from userfold.core.io.shaping.definition import Shaping
from userfold.core.io.source import InferredSchema, Source
from userfold.core.runs.run_form import resolve_spec
from userfold.core.spec import dump_spec, parse_spec

ORDERS = """user;at;item;qty;Unit Price;note
u1;24.03.2025;007;2;1,50;a
u2;25.03.2025;12;-1;2,25;-999
u1;26.03.2025;99;0;-999;c
u3;01.04.2025;12;3;1.000,00;d
"""


def spec_for(folder=".", **data):
    document = {
        "name": "job",
        "data": {"path": "orders.csv", "user": "user", "missing": ["-999"]} | data,
        "targets": [{"column": "qty", "task": "regression"}],
    }
    return parse_spec(yaml.safe_dump(document), folder=folder)


def nested(pattern, depth):
    expression = "note"
    for _ in range(depth):
        expression = pattern.format(expression)
    return expression


def opened(folder, orders=ORDERS, items=None, **data):
    (folder / "orders.csv").write_text(orders)
    if items is not None:
        (folder / "items.csv").write_text(items)
        data.setdefault("join", {"path": "items.csv", "key": "item"})
    spec = spec_for(folder, **data)
    inputs = find_inputs(spec.data)
    source = Source(inputs.files, spec.data, spec.named_columns(), inputs.lookup_files)
    source.infer_schema(ids="user")
    return source


def rows(source):
    return pa.concat_tables(t for part in source.parts for t in source.tables(part)).to_pydict()


def as_in_training(source, table, wanted):
    """Reads another table as a model would that was trained on the source."""
    shaping = Shaping.model_validate_json(source.fitted_shaping().model_dump_json())
    files = [TableInMemory(uri="the request", table=pa.table(table))]
    other = Source(files, source.data.unshaped(), wanted, shaping=shaping, is_for_model=True)
    other.infer_schema(wanted)
    return rows(other)


@pytest.mark.parametrize(
    ("expression", "named"),
    [
        ("sum(qty)", "sum"),
        ("weighted_avg(qty, qty)", "weighted_avg"),
        ("lag(qty) over ()", "window"),
        ("(select 1)", "subquery"),
        ("qty in (select * from read_csv('orders.csv'))", "subquery"),
        ("read_text('orders.csv')", "read_text"),
        ("unnest([1, 2])", "unnest"),
        ("regexp_split_to_table(note, 'a')", "regexp_split_to_table"),
        ("now()", "now"),
        ("CURRENT_DATE", "CURRENT_DATE"),
        ("age(signup)", "clock"),
        ("ago(interval 1 day)", "ago"),
        ("list_transform([1], lambda x: x + random())[1]", "random"),
        ("uuid()", "uuid"),
        ("current_setting('threads')", "current_setting"),
        ("getenv('HOME')", "getenv"),
        ("version()", "version"),
        ("note.lower()", "lower"),
        ("columns('q')", "all columns"),
        ("#1", "positional"),
        ("?", "parameter"),
        ("qty from orders", "more than one"),
        ("qty, note", "more than one"),
        ("1; select 2", "more than one"),
        ("qty *", "not an SQL expression"),
        ("Unit Price * 2", "double quotes"),
        ("flor(qty)", "floor"),
        ("user in ('u1', 'u2')", "ids"),
        ("user not in ['u1', 'u2']", "ids"),
        ("list_contains(['u1'], user)", "ids"),
        ("lower(trim(user)) <> 'ann@x.org'", "ids"),
        ("len(range(10000000000))", "range"),
        ("repeat(note, qty)", "repeat"),
        ("lpad(note, 2000000000, '0')", "lpad"),
        ("rpad(note, qty, '0')", "rpad"),
        ("printf('%2000d', qty)", "printf"),
        ("printf('%.*f', qty, 1.5)", "printf"),
        ("printf(note, qty)", "printf"),
        ("format('{:>2000}', qty)", "format"),
        ("format('{:{}}', note, qty)", "format"),
        ("list_reduce([note, note], lambda a, b: a || a)", "list_reduce"),
        ("list_aggr([qty], 'bitstring_agg', 1, 2000)", "list_aggr"),
        ("len(NULL::int[2000])", "fixed length"),
        ("len([[x * y for x in [1, 2]] for y in [1, 2]])", "loop"),
        (nested("replace({}, 'a', 'aaaaaaaaaa')", 5), "size"),
        (nested("regexp_replace({}, '', 'xxxxxxxxx', 'g')", 5), "size"),
        (nested("regexp_replace({}, 'a', 'aaaaaaaaaa', 'g')", 5), "size"),
        (nested("array_to_string(split({}, ''), note)", 3), "size"),
        (nested("printf('%1$s%1$s%1$s%1$s', {})", 7), "size"),
        (nested("bin({})", 5), "size"),
        (nested("nullif({}, 'a')", 15), "nested"),
        (nested("({} IN (qty, 1))", 10), "nested"),
        (nested("CASE {} WHEN 1 THEN 2 WHEN 2 THEN 1 END", 12), "nested"),
        ("-" * 1 + "(1 + " * 3000 + "1" + ")" * 3000, "data."),
    ],
    ids=lambda text: text[:30],
)
def test_loading_refuses_all_but_an_expression_on_one_row(expression, named):
    for data, key in [
        ({"derive": {"x": expression}}, "derive.x"),
        ({"filter": expression}, "filter"),
    ]:
        with pytest.raises(InputError) as error:
            spec_for(**data)
        assert_names(str(error.value), f"data.{key}", named)


@pytest.mark.parametrize(
    "condition",
    ["user <> ''", "user <> lower(note)", "contains(user, 'test')", "lpad(note, 5, '0') > '1'"],
)
def test_a_filter_that_names_nobody_and_pads_little_is_taken(condition):
    assert spec_for(filter=condition).data.filter == condition


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("printf('%05d is 100%% of %s', qty, note)", "00002 is 100% of a"),
        ("format('{{{:>3}}} {:.1f} of 5000', qty, 1.5)", "{  2} 1.5 of 5000"),
        ("array_to_string([upper(x) for x in split(note || ',b,', ',') if x <> ''], '-')", "A-B"),
        ("concat_ws('/', note, split_part('x-y', '-', 2), left(md5(note), 2))", "a/y/0c"),
        (nested("regexp_replace({}, '[^a-z]+', ' ', 'g')", 6), "a"),
        (nested(r"regexp_replace({}, '\bboulevard\b', 'blvd', 'gi')", 12), "a"),
        (nested("nullif(trim({}), '-')", 6), "a"),
        (
            "replace(" * 20 + "note" + "".join(f", '{n}', 'and')" for n in "BCDEFGHIJKLMNOPQRSTU"),
            "a",
        ),
        ("CASE qty " + " ".join(f"WHEN {n} THEN 'n{n}'" for n in range(500)) + " END", "n2"),
        ("('{}'" + "->'a_long_key'" * 6 + ") IS NULL", True),
        (f"qty IN {tuple(range(2000))}", True),
    ],
    ids=lambda text: str(text)[:30],
)
def test_long_expressions_with_small_values_are_taken(tmp_path, expression, value):
    assert rows(opened(tmp_path, derive={"x": expression}))["x"][0] == value


def test_a_chain_of_columns_may_not_double_a_text_without_end():
    def chain(pattern):
        steps = {f"x{n + 1}": pattern.format(f"x{n}") for n in range(14)}
        return {"x0": "note"} | steps

    assert spec_for(derive=chain("{0} + {0} + {0}"))
    with pytest.raises(InputError, match=r"data\.derive\.x13 .*size"):
        spec_for(derive=chain("{0} || {0}"))


def test_the_key_by_which_users_are_looked_up_is_an_id_too():
    with pytest.raises(InputError, match=r"data\.filter names users"):
        spec_for(users={"path": "users.csv", "key": "email"}, filter="email <> 'ann@x.org'")


def test_the_run_form_takes_expressions_and_checks_them():
    text = dump_spec(spec_for())
    spec = resolve_spec(text, 'data.filter="Unit Price" > 0 and qty=1 train.epochs=3')
    assert (spec.data.filter, spec.train.epochs) == ('"Unit Price" > 0 and qty=1', 3)
    with pytest.raises(InputError, match=r"data\.derive\.x uses random"):
        resolve_spec(text, "data.derive.x=random()")
    with pytest.raises(InputError, match=r"data\.derive\.x .*printf"):
        resolve_spec(text, "data.derive.x=printf('%2000d', qty)")


@pytest.mark.parametrize(
    ("data", "names"),
    [
        ({"derive": {"a": "b + 1", "b": "a + 1"}}, ["data.derive", "'a'", "'b'"]),
        ({"derive": {"user": "lower(note)"}}, ["data.derive.user", "forget"]),
        ({"derive": {"x": "qtty * 2"}}, ["data.derive.x", "'qtty'", "'qty'"]),
        ({"derive": {"x": "lower(qty)"}}, ["data.derive.x", "lower", "'qty'"]),
        ({"derive": {"x": "[qty]"}}, ["data.derive.x", "BIGINT[]"]),
        ({"filter": "qty + 1"}, ["data.filter", "true or false"]),
        ({"filter": "qty > 100"}, ["data.filter", "4 rows"]),
        ({"items": "item,kind\n7,a\n7.0,b\n"}, ["data.join.0", "multiply"]),
        ({"items": "item,kind\n1,a\n"}, ["data.join.0", "no row"]),
        ({"items": "code,kind\n7,a\n"}, ["data.join.0", "'item'"]),
        ({"items": "item,Note,kind\n7,a,b\n"}, ["data.join.0", "'Note'", "columns: [kind]"]),
    ],
)
def test_mistakes_are_named(tmp_path, data, names):
    with pytest.raises(InputError) as error:
        opened(tmp_path, **data)
    assert_names(str(error.value), *names)


def test_expressions_see_cells_as_the_readers_type_them(tmp_path):
    derive = {
        "a_ratio": "total / QTY",  # before the column that it reads
        "total": 'qty * "unit price"',
        "days": """date_diff('day', DATE '2025-03-24', "at")""",
        "wait": """"at" - TIMESTAMP '2025-03-24'""",
        "note": "upper(note) || item",
        "kind": "nullif(split_part('a-b', '-', 2), 'c')",
        "most": "list_max(list_transform([1, 2], lambda x: x * qty))",
        "inverse": "1 / qty",
    }
    table = rows(opened(tmp_path, derive=derive))
    assert table["total"] == [3.0, -2.25, None, 3000.0]
    assert table["a_ratio"] == [1.5, 2.25, None, 1000.0]
    assert table["days"] == [0, 1, 2, 8]
    assert table["wait"] == [0, 86_400, 2 * 86_400, 8 * 86_400]
    assert table["note"] == ["A007", None, "C99", "D12"]
    assert (table["kind"], table["most"]) == (["b"] * 4, [4, -1, 0, 6])
    assert table["inverse"] == [0.5, -1, None, 1 / 3]


def test_a_filter_sees_joined_and_derived_columns_and_guards_them(tmp_path):
    source = opened(
        tmp_path,
        items="item,pack\n7,6\n12,9\n",
        derive={"each": "pack // qty"},
        filter="each > 0 AND qty <> 0 -- a comment",
    )
    assert (rows(source)["user"], rows(source)["each"]) == (["u1", "u3"], [3, 3])
    assert source.skipped() == {"rows that do not pass data.filter": 2}
    assert source.kept_rows().tolist() == [0, 3]
    assert sorted(source.ids.values.to_pylist()) == ["u1", "u3"]


def test_a_failing_row_is_located_but_not_quoted(tmp_path):
    orders = "user,qty,code\n" + "".join(f"u{n},{n},{n}\n" for n in range(40)) + "ann@x.org,1,1\n"
    source = opened(tmp_path, orders, derive={"x": "substr(user, 2)::int"}, filter="qty > 0")
    with pytest.raises(InputError) as error:
        rows(source)
    assert_names(str(error.value), "data.derive.x", "line 42")
    assert "x.org" not in str(error.value)


@pytest.mark.parametrize(
    ("items", "kinds"),
    [
        ("item,kind\n7,a\n12.0,b\n12, b\n,c\n", ["a", "b", None, "b"]),
        ("item;kind\n0007;a\n012;b\n", ["a", "b", None, "b"]),
        ("item,kind\n7,x\n007,a\n012,y\n0012,z\n99,c\n", ["a", None, "c", None]),
    ],
)
def test_keys_match_in_any_form_unless_the_table_tells_the_forms_apart(tmp_path, items, kinds):
    source = opened(tmp_path, items=items)
    assert rows(source)["kind"] == kinds
    assert not source.skipped()
    [warning] = source.reading_warnings()
    assert_names(warning, f"{kinds.count(None)} of 4 rows", "data.join.0")


@pytest.mark.parametrize(
    ("listed", "users"), [("u1", ["u2", "u3"]), ("u9", ["u1", "u2", "u1", "u3"])]
)
def test_a_joined_table_can_list_the_users_to_leave_out(tmp_path, listed, users):
    (tmp_path / "staff.csv").write_text(f"user,role\n{listed},tester\n")
    source = opened(tmp_path, join={"path": "staff.csv", "key": "user"}, filter="role IS NULL")
    assert rows(source)["user"] == users
    assert not source.fitted_shaping().joins[0].rows


def test_joins_on_several_columns_on_dates_and_on_joined_columns(tmp_path):
    days = pd.to_datetime(["2025-03-25", "2025-04-01", "2025-03-24"])
    prices = pd.DataFrame({"day": days, "code": [12.0, 12.0, 7.0], "deal": [1, 2, 2]})
    prices.to_parquet(tmp_path / "prices.parquet")
    (tmp_path / "deals.csv").write_text("deal,off\n1,5%\n2,10%\n")
    join = [
        {"path": "prices.parquet", "key": ["at", "item"], "table_key": ["day", "code"]},
        {"path": "deals.csv", "key": "deal"},
    ]
    orders = ORDERS.replace(".03.", "/03/").replace(".04.", "/04/")
    source = opened(tmp_path, orders, join=join)
    assert rows(source)["off"] == [0.1, 0.05, None, 0.1]
    row = {"at": ["01/04/2025"], "item": ["12"]}
    assert as_in_training(source, row, ["off"]) == {"off": [0.1]}


def test_one_row_is_read_with_the_types_of_training(tmp_path):
    derive = {"code": "item || '/' || qty", "total": 'qty * "Unit Price"', "day": 'day("at")'}
    source = opened(tmp_path, derive=derive)
    row = {"item": [12], "qty": [2.0], "Unit Price": ["1.000"], "at": ["01.04.2025"]}
    assert as_in_training(source, row, list(derive)) == {
        "code": ["12/2"],
        "total": [2000.0],
        "day": [1],
    }
    assert as_in_training(source, row | {"qty": [2.5]}, ["total"]) == {"total": [2500.0]}
    assert as_in_training(source, row | {"qty": [None]}, ["total"]) == {"total": [None]}
    with pytest.raises(InputError, match=r"data\.derive\.total.*'qty'"):
        as_in_training(source, row | {"qty": ["many"]}, ["total"])


def test_another_process_gets_the_same_rows(tmp_path):
    source = opened(
        tmp_path, items="item,pack\n7,6\n12,9\n", derive={"x": "pack * qty"}, filter="qty <> 0"
    )
    inputs = find_inputs(source.data)
    restored = Source(inputs.files, source.data, ["user"], inputs.lookup_files)
    stored = source.inferred_schema().model_dump_json()
    restored.restore_schema(InferredSchema.model_validate_json(stored))
    assert rows(source)["x"] == [12, -9, 27]
    assert rows(restored) == rows(source) == rows(pickle.loads(pickle.dumps(source)))
    assert [part.file for part in restored.parts] == [part.file for part in source.parts]


def test_row_order_is_kept_in_a_large_table():
    spec = spec_for(derive={"x": "qty * 2"}, filter="qty % 3 <> 0")
    table = pa.table({"user": pa.repeat(1, 400_000), "qty": pa.array(range(400_000))})
    source = Source([TableInMemory(uri="table", table=table)], spec.data, ["user"])
    source.infer_schema()
    assert rows(source)["x"] == [2 * n for n in range(400_000) if n % 3]


def test_a_spec_without_shaping_does_not_import_duckdb():
    code = (
        "import sys, userfold.core.registry.snapshot, userfold.core.spec as spec;"
        "spec.parse_spec(sys.argv[1]); assert 'duckdb' not in sys.modules"
    )
    text = dump_spec(spec_for())
    assert "derive" not in text
    subprocess.run([sys.executable, "-c", code, text], check=True)

"""Tests how users are assigned to splits, and that they stay there."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.data import for_task

from userfold.core import InputError
from userfold.core.io.users.ids import positions, user_keys
from userfold.core.spec.data import Split
from userfold.core.splitting.assignment import assign_splits
from userfold.core.splitting.users import Users
from userfold.core.store import open_store

UNTIL = {"until": "split-by-user"}


def test_every_row_lands_once_and_no_user_twice(job):
    table = for_task("regression", users=400, rows=4000)
    job.write(table).run(**UNTIL)
    users = job.users()
    assert sum(map(len, users.values())) == len(set.union(*users.values())) == 400
    assert len(users["train"]) == pytest.approx(280, abs=30)
    for name, members in users.items():
        expected = table[table.user.isin(members)].reset_index(drop=True)
        pd.testing.assert_frame_equal(job.split(name), expected)
        sizes = job.artifacts["sizes"].metadata
        assert (sizes[f"{name}_users"], sizes[f"{name}_rows"]) == (len(members), len(expected))


def test_the_hash_is_pinned():
    keys = user_keys(pa.array(["42", "007", "größe"]))
    assert keys.tolist() == [6319743179241711738, 5272167197256221117, 17652106498042665705]
    assert positions(keys, 1312).tolist() == [
        0.48234095504388685,
        0.10644910108407002,
        0.7620636095384395,
    ]


@given(st.lists(st.text(min_size=1), min_size=3, unique=True), st.lists(st.text()), st.integers())
def test_growth_order_and_seed_never_move_a_known_user(tmp_path_factory, first, later, seed):
    store = open_store(tmp_path_factory.mktemp("store"))

    def assign(names, rule):
        ids, ones, nowhere = pa.array(names), np.ones(len(names), int), np.full(len(names), -1)
        users = Users(ids, user_keys(ids), ones, ones, nowhere)
        return assign_splits(store, "m", users, rule, nowhere)[0]

    before = assign(first, Split())
    assert set(before) == {0, 1, 2}
    everyone = sorted({*first, *later})
    other_rule = Split(train=0.2, val=0.4, test=0.4, seed=seed)
    after = assign(everyone, other_rule)
    assert [after[everyone.index(user)] for user in first] == list(before)


def test_a_new_seed_applies_to_new_users_only_and_says_so(job):
    job.write(for_task("regression")).run(**UNTIL)
    before = job.users()
    result = job.run("split.seed=1", **UNTIL)
    assert job.users() == before
    assert "new users only" in result.warnings[0]
    job.run("split.seed=1", "name=other", **UNTIL)
    assert job.users() != before


def test_three_users_fill_the_splits_and_two_are_too_few(job):
    job.write("user,x,y\na,1,1\nb,2,2\nc,3,3\n").run(**UNTIL)
    assert [len(users) for users in job.users().values()] == [1, 1, 1]
    with pytest.raises(InputError, match="2 users, and at least 3 are needed"):
        job.write("user,x,y\na,1,1\nb,2,2\n").run(**UNTIL)


def test_rows_without_a_user_are_an_error_or_counted(job, capsys):
    job.write("user,x,y\n1,1,1\n2,2,2\n3,3,3\n,4,4\nnull,5,5\n")
    with pytest.raises(InputError, match=r"2 of 5 rows .* 'user'.* data.missing_user: drop"):
        job.run(**UNTIL)
    job.run("data.missing_user=drop", **UNTIL)
    assert sorted(job.rows().x) == [1, 2, 3]
    assert "left out: 2 rows without a user" in capsys.readouterr().out


def test_shares_of_users_and_of_rows_are_both_reported(job, capsys):
    users = np.r_[np.zeros(9, int), 1:10]
    job.write(pd.DataFrame({"user": users, "x": 1, "y": 1})).run(**UNTIL)
    [(name, members)] = [item for item in job.users().items() if 0 in item[1]]
    count, rows = len(members), len(members) + 8
    expected = f"{name}: {count} users ({count / 10:.0%}), {rows} rows ({rows / 18:.0%})"
    assert expected in capsys.readouterr().out


def test_a_file_replaced_during_the_run_is_noticed(job):
    job.write(for_task("regression"))
    replace = {"split-by-user": lambda: job.write(for_task("regression", seed=1))}
    with pytest.raises(InputError, match="changed while the run was reading it"):
        job.run(before=replace, **UNTIL)


def test_a_split_given_as_lists(job, capsys):
    table = for_task("regression")
    table["user"] = "patient-" + table.user.astype(str)
    lists = {"val": ["patient-1"], "test": ["patient-2", "patient-3", "nobody"]}
    result = job.write(table, split={"users": lists}).run()
    assert (job.users()["val"], job.users()["test"]) == ({"patient-1"}, {"patient-2", "patient-3"})
    assert len(job.users()["train"]) == 57
    assert "1 of split.users.test are not in the data." in result.warnings
    assert "patient-" not in job.bundle_file("spec.yaml").read_text() + capsys.readouterr().out

    job.run("split.users.train=[patient-4]", **UNTIL)
    assert job.users()["train"] == {"patient-4"}
    assert "left out: 1,680 rows of users in no list" in capsys.readouterr().out
    with pytest.raises(InputError, match="would move 1 known users"):
        job.run("split.users.val=[patient-9]", **UNTIL)
    with pytest.raises(InputError, match="in another list too"):
        job.run("split.users.val=[patient-2]", **UNTIL)


def test_limit_takes_the_same_whole_users_and_never_promotes(job):
    table = for_task("regression")
    result = job.write(table, data={"limit": 20}).run()
    chosen = job.rows().groupby("user").size()
    assert (len(chosen), set(chosen), result.outcome) == (20, {30}, "rejected")
    job.write(table[::-1], data={"limit": 20}).run("name=other", **UNTIL)
    assert set(job.rows().user) == set(chosen.index)

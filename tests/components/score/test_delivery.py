"""Scores reach a real database whole, once and in order, and leave it when a user is forgotten."""

import json
import multiprocessing
import os
import re
import signal
import threading
from contextlib import closing
from datetime import UTC, date, datetime, timedelta
from itertools import count
from uuid import UUID

import pandas as pd
import pyarrow as pa
import pytest
from support.data import for_task
from support.databases import PostgresCrm, SqliteCrm, restartable_postgresql
from support.job import files_holding, shared_between_tests
from support.messages import assert_names
from support.servers import free_port

from userfold.core import InputError, load_spec
from userfold.core.errors import Failure
from userfold.core.io.databases import postgresql_destination, sqlite_destination
from userfold.core.io.databases.postgresql_destination import PostgreSqlTable
from userfold.core.io.databases.sqlite_destination import SqliteTable
from userfold.core.io.users.forgotten_users import ForgottenUsers
from userfold.core.io.users.ids import user_keys
from userfold.core.io.writing import to_parquet
from userfold.core.registry.score_sets import ScoreSet, ScoreSets
from userfold.core.scoring import delivery
from userfold.core.spec.operations import Destination
from userfold.core.store import open_store, outages
from userfold.pipelines import compile_pipeline
from userfold.pipelines.doctor.store import check_destination

ROWS = for_task("binary").assign(user=lambda rows: [f"customer-{n:02}" for n in rows.user])


@pytest.fixture(scope="module")
def postgres_server():
    with restartable_postgresql() as server:
        yield server


@pytest.fixture
def postgres(postgres_server, monkeypatch):
    monkeypatch.setenv("CRM_URL", postgres_server.address)
    return PostgresCrm(postgres_server.address)


@pytest.fixture
def sqlite(tmp_path):
    return SqliteCrm(tmp_path / "my crm.db")


@pytest.fixture(params=["postgres", "sqlite"])
def crm(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(autouse=True)
def brief_waits(monkeypatch):
    monkeypatch.setattr(outages, "_policy", outages._Policy())
    monkeypatch.setattr(outages, "_BRIEF_WAIT_SECONDS", 0.1)
    monkeypatch.setattr(outages, "_LONGEST_PAUSE_SECONDS", 0.1)
    monkeypatch.setattr(postgresql_destination, "_LOCK_WAIT_SECONDS", 0.2)
    monkeypatch.setattr(sqlite_destination, "_LOCK_WAIT_SECONDS", 0.2)


@shared_between_tests
def train(job):
    assert job.write(ROWS, "binary").run().outcome == "promoted"
    return job


def to(crm, table="scores"):
    return f"scoring.write={json.dumps(crm.write(table))}"


class Weeks:
    """Publishes made-up sets, and delivers them as a scoring run does."""

    def __init__(self, folder, write, name="job"):
        self.store = open_store(str(folder))
        self.sets = ScoreSets(self.store, name)
        self.delivery = delivery.Delivery(self.store, name, Destination(**write))

    def publish(self, week, /, **columns):
        time = datetime(2020, 1, 1, tzinfo=UTC) + timedelta(weeks=week)
        table = pa.table(columns or {"user": range(100), "week": [week] * 100})
        table = table.append_column("scored_at", pa.array([time] * len(table)))
        self.store.write(self.sets.scores_path(f"w{week}"), to_parquet(table))
        known = {"uri": "", "version": 1, "as_of": None, "source": "", "newest_time": None}
        score_set = ScoreSet(id=f"w{week}", scored_at=time.isoformat(), rows=len(table), **known)
        self.sets.publish(score_set, due_path=self.delivery.due_path)

    def deliver(self, week):
        return self.delivery.deliver(["user"], f"w{week}")

    def score(self, week, /, **columns):
        self.publish(week, **columns)
        return self.deliver(week)


@pytest.fixture
def weeks(crm, tmp_path):
    return Weeks(tmp_path / "sets", crm.write())


@pytest.fixture
def after_inserts(monkeypatch):
    """Arranges for an action after each batch of ten rows."""

    def arrange(action):
        monkeypatch.setattr(delivery, "_CELLS_AT_ONCE", 30)
        numbers = count(1)
        for kind in (PostgreSqlTable, SqliteTable):

            def insert(self, rows, original=kind._insert):
                original(self, rows)
                action(next(numbers))

            monkeypatch.setattr(kind, "_insert", insert)

    return arrange


def test_the_table_has_the_published_scores_and_keeps_what_users_add(job, crm):
    assert "Wrote them to the table" in train(job).score(to(crm)).reason
    crm.execute(
        'create index by_user on scores ("user"); create view best as select y_pred from scores'
    )
    result = job.score(to(crm), "scoring.embedding=true")
    expected, actual = pd.read_parquet(result.artifacts["scores"]), crm.read()
    for name in ("user", "y_pred", "model_version"):
        assert actual[name].tolist() == expected[name].tolist()
    assert set(pd.to_datetime(actual.scored_at)) == set(expected.scored_at)
    vector = actual.embedding[0]
    vector = json.loads(vector) if isinstance(vector, str) else list(vector)
    assert vector == pytest.approx(list(expected.embedding[0]))
    job.score(to(crm))
    assert crm.read().embedding.isna().all() and len(crm.read("select * from best")) == len(ROWS)
    crm.execute("drop index by_user")


def test_a_stopped_run_writes_nothing_but_what_a_failed_one_has_left(job, crm, monkeypatch):
    ROWS.assign(x=0.5).to_csv(broken := train(job).folder / "broken.csv", index=False)
    job.score(to(crm))
    first = crm.read()
    assert "trial" in job.score(to(crm), "data.limit=100").warnings[-1]
    assert job.score(to(crm), f"scoring.path={broken}").outcome == "stopped"
    assert crm.read().equals(first)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(delivery, "open_table", lambda *_: 1 / 0)
        job.score(to(crm))
    published = ScoreSets(open_store(job.store), "job").latest()
    assert f"scores of run {published.id}" in job.score(to(crm), f"scoring.path={broken}").reason
    assert set(pd.to_datetime(crm.read().scored_at)) == {pd.Timestamp(published.scored_at)}


def test_a_part_of_the_rows_does_not_replace_the_table(job, sqlite, command, capsys):
    ROWS.groupby("user").head(3).to_csv(part := train(job).folder / "part.csv", index=False)
    job.score(to(sqlite), data_path=load_spec(job.spec_file).data.path)
    first = sqlite.read()
    assert job.score(to(sqlite), data_path=str(part)).outcome == "scored"
    assert "keeps its rows" in capsys.readouterr().out
    score = ["score", job.spec_file, "--store", job.store, "--set", to(sqlite), "--data", part]
    assert "keeps its rows" in command(*score)
    new_name = part.rename(part.with_name("this week.csv"))
    result = job.score(to(sqlite), f"scoring.path={new_name}")
    assert "went from 1,800 to 180" in result.reason
    assert len(first) == len(ROWS) and sqlite.read().equals(first)


@pytest.mark.parametrize(
    ("rows", "outcome"),
    [
        (ROWS[:300], "stopped"),
        (ROWS.sort_values("user")[:1100], "stopped"),
        (ROWS.sort_values("user")[:1500], "scored"),
        (ROWS[:1100].assign(user=lambda rows: rows.index + 1000), "scored"),
    ],
    ids=["a sixth", "cut short", "a few have left", "a smaller batch"],
)
def test_a_truncated_table_does_not_replace_the_rows(job, sqlite, rows, outcome):
    train(job).score(to(sqlite))
    rows.to_csv(job.folder / "data.csv", index=False)
    result = job.score(to(sqlite))
    assert result.outcome == outcome
    if outcome == "stopped":
        assert_names(result.reason, f"1,800 to {len(rows):,}", "checks.volume: warn")
        assert len(sqlite.read()) == ScoreSets(open_store(job.store), "job").latest().rows == 1800
        assert job.score(to(sqlite), "checks.volume=warn").outcome == "scored"
    assert job.score(to(sqlite)).outcome == "scored" and len(sqlite.read()) == len(rows)


def test_a_table_without_its_newest_rows_does_not_replace_the_rows(job, sqlite):
    timed = ROWS.assign(at=pd.date_range("2025-01-01", periods=len(ROWS), freq="h"))
    job.write(timed, "binary", data={"time": "at"}, features={"exclude": ["at"]}).run()
    job.score(to(sqlite))
    timed[:1100].to_csv(job.folder / "data.csv", index=False)
    assert job.score(to(sqlite)).outcome == "stopped" and len(sqlite.read()) == len(ROWS)
    timed[:1100].assign(at=timed["at"] + pd.Timedelta("90D")).to_csv(job.folder / "data.csv")
    assert job.score(to(sqlite)).outcome == "scored"


def test_a_model_that_people_promote_delivers_too(job, sqlite):
    assert "Wrote them" in train(job).score(to(sqlite), "gate.promote=false").reason


def test_readers_see_one_whole_week(crm, weeks, after_inserts):
    weeks.score(1)
    seen = []
    after_inserts(lambda _: seen.append(crm.read().week.tolist()))
    weeks.score(2)
    assert seen == [[1] * 100] * 10 and crm.read().week.tolist() == [2] * 100


def test_an_older_snapshot_and_a_grant_outlast_a_delivery(postgres, tmp_path):
    weeks = Weeks(tmp_path, postgres.write())
    weeks.score(1)
    postgres.execute("create role analyst; grant select on scores to analyst")
    with postgres.connect() as link, link.cursor() as cursor:
        cursor.executescript("begin isolation level repeatable read; select 1")
        weeks.score(2, user=[1], week=[2], more=[0.5])
        cursor.execute("select count(*), max(week) from scores")
        assert cursor.fetchone() == (100, 1)
    assert postgres.read("select has_table_privilege('analyst', 'scores', 'select')").iat[0, 0]


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("has_table", [False, True])
def test_a_kill_loses_and_repeats_nothing(crm, weeks, after_inserts, has_table):
    if has_table:
        weeks.score(1)
    weeks.publish(2)

    def die_halfway():
        after_inserts(lambda number: number == 5 and os.kill(os.getpid(), signal.SIGKILL))
        weeks.deliver(2)

    (child := multiprocessing.get_context("fork").Process(target=die_halfway)).start()
    child.join(60)
    assert child.exitcode == -signal.SIGKILL
    if has_table:
        assert crm.read().week.tolist() == [1] * 100
    assert "run w2" in weeks.deliver(3)
    crm.execute('update scores set week = -1 where "user" = 0')  # which a second write would undo
    assert weeks.deliver(4) is None and sorted(crm.read().week) == [-1] + [2] * 99


def test_of_scorers_at_once_the_newest_wins(crm, weeks, tmp_path, after_inserts):
    other = threading.Thread(target=Weeks(tmp_path / "sets", crm.write()).score, args=[3])
    after_inserts(lambda number: number == 1 and (other.start(), other.join(0.6)))
    weeks.score(2)
    other.join()
    assert weeks.score(1) is None
    assert crm.read().week.tolist() == [3] * 100 and weeks.sets.latest().id == "w3"


def test_only_a_models_own_table_is_replaced(crm, weeks, tmp_path):
    weeks.score(1)
    crm.execute("create table customers as select * from scores; create view v as select 1 as a")
    for other, message in [
        (Weeks(tmp_path / "sets", crm.write("customers")), "not made by userfold"),
        (Weeks(tmp_path / "sets", crm.write("v")), "not made by userfold"),
        (Weeks(tmp_path / "sets", crm.write(), "other"), "another model"),
        (Weeks(tmp_path / "staging", crm.write()), "another model or store"),
    ]:
        with pytest.raises(InputError, match=message):
            other.score(2)
    assert set(crm.read().week) == set(crm.read("select * from customers").week) == {1}
    (tmp_path / "sets").rename(tmp_path / "moved")
    moved = Weeks(tmp_path / "moved", crm.write())
    assert moved.score(3)
    crm.execute("drop table scores; create table scores (mine text)")
    with pytest.raises(InputError, match="not made by userfold"):
        moved.score(4)


def test_names_and_values_stay_as_they_are(crm, tmp_path):
    name, items = 'a.b"; drop table x; -- $1 ?', [['é"\\', "b,'c"], [None, "{}"]]
    Weeks(tmp_path, crm.write(name)).score(
        1,
        user=pa.array([UUID(int=n).bytes for n in (1, 2)], pa.uuid()),
        day=[date(2020, 2, 29), None],
        big=[2**62 + 1, None],
        items=pa.array(items, pa.list_(pa.string(), 2)),
        weights=pa.array([[0.5, float("inf")], [1, 2]], pa.list_(pa.float32(), 2)),
        **{name: pa.array(["007", None]).dictionary_encode()},
    )
    quoted = '"' + name.replace('"', '""') + '"'
    rows = crm.read(f"select *, cast(big as text) as exact from {quoted}")
    assert (rows.user[0], str(rows.day[0])) == (str(UUID(int=1)), "2020-02-29")
    assert (rows[name][0], rows.exact[0]) == ("007", str(2**62 + 1))
    decode = json.loads if isinstance(crm, SqliteCrm) else list
    assert list(map(decode, rows["items"])) == items and decode(rows.weights[1]) == [1, 2]


def test_a_column_takes_another_type_only_if_no_value_changes(crm, weeks):
    weeks.score(1, user=[7], label=["a"])
    weeks.score(2, user=[8.0], label=[3])
    for week, user in [(3, "007"), (4, 0.5)]:
        with pytest.raises(InputError, match=r"column 'user' .* Change its type, or drop"):
            weeks.score(week, user=[user], label=["b"])
    assert crm.read()[["user", "label"]].to_numpy().tolist() == [[8, "3"]]


def test_a_refused_row_is_not_quoted_and_changes_nothing(crm, weeks):
    weeks.score(1, user=["anna"])
    crm.execute('create unique index one_each on scores ("user")')
    with pytest.raises(InputError, match="constraints") as failure:
        weeks.score(2, user=["secret", "secret"])
    assert "secret" not in str(failure.value) and crm.read().user.tolist() == ["anna"]


def test_postgresql_refuses_what_would_do_harm_or_be_cut(postgres, tmp_path):
    (weeks := Weeks(tmp_path, postgres.write())).score(1)
    with pytest.raises(InputError, match="63 bytes"):
        weeks.score(2, **{"x" * 64: [1]})
    with pytest.raises(InputError, match="Create the schema"):
        Weeks(tmp_path, postgres.write() | {"table": "nowhere.scores"}).score(3)
    postgres.execute(
        'alter table scores add primary key ("user");'
        "create table notes (id bigint references scores on delete cascade)"
    )
    with pytest.raises(InputError, match="would change those of"):
        weeks.score(4)


def test_a_locked_table_is_waited_for(crm, weeks):
    weeks.score(1)
    with closing(crm.connect()) as link, closing(link.cursor()) as cursor:
        is_sqlite = isinstance(crm, SqliteCrm)
        execute = cursor.execute if is_sqlite else cursor.executescript
        execute("begin exclusive" if is_sqlite else "begin; lock table scores")
        (timer := threading.Timer(1, execute, ["rollback"])).start()
        weeks.score(2)
        timer.join()
    assert set(crm.read().week) == {2}


@pytest.mark.parametrize("moment", ["halfway", "before the commit", "after the commit"])
def test_a_restart_of_the_server_is_waited_out(
    postgres, postgres_server, tmp_path, after_inserts, monkeypatch, moment
):
    (weeks := Weeks(tmp_path, postgres.write())).score(1)
    batches, commit = [], PostgreSqlTable.commit

    def count_or_crash(number):
        batches.append(number)
        if (moment, number) == ("halfway", 5):
            postgres_server.go_away_for(0.5)

    def crashing_commit(table):
        monkeypatch.setattr(PostgreSqlTable, "commit", commit)
        if moment == "after the commit":
            commit(table)
        postgres_server.go_away_for(0.5)
        table._connection.commit() if moment == "before the commit" else commit(table)

    after_inserts(count_or_crash)
    if moment != "halfway":
        monkeypatch.setattr(PostgreSqlTable, "commit", crashing_commit)
    with outages.waiting_for_store():
        assert "Wrote them" in weeks.score(2)
    assert postgres.read().week.tolist() == [2] * 100
    assert len(batches) == {"halfway": 15, "before the commit": 20, "after the commit": 10}[moment]


def test_a_connection_may_be_lost_before_any_statement(postgres, tmp_path, monkeypatch):
    monkeypatch.setattr(outages, "_MIN_ATTEMPTS", 1000)
    monkeypatch.setattr(outages.time, "sleep", lambda _: None)
    statements_left, cuts = 0, count(1)

    def after_cut(method):
        def call(*arguments):
            nonlocal statements_left
            statements_left -= 1
            if statements_left < 0:  # Each attempt gets one statement further.
                statements_left = next(cuts)
                postgres.read(
                    "select pg_terminate_backend(pid, 5000) from pg_stat_activity "
                    "where backend_type = 'client backend' and pid <> pg_backend_pid()"
                )
            return method(*arguments)

        return call

    for name in ("_execute", "_rows", "_insert"):
        monkeypatch.setattr(PostgreSqlTable, name, after_cut(getattr(PostgreSqlTable, name)))
    Weeks(tmp_path, postgres.write()).score(1)
    assert next(cuts) > 15 and postgres.read().week.tolist() == [1] * 100


def test_a_connection_may_be_lost_in_the_middle_of_a_copy(postgres, tmp_path):
    (weeks := Weeks(tmp_path, postgres.write())).score(1)
    postgres.execute(
        f"""create sequence seen;
        create function cut() returns trigger language plpgsql as $$ begin
            if nextval('"{postgres.schema}".seen') = 50 then
                perform pg_terminate_backend(pg_backend_pid());
            end if; return new; end $$;
        create trigger cut before insert on scores for each row execute function cut()"""
    )
    weeks.score(2, user=range(100), note=["x" * 200_000] * 100)
    assert postgres.read("select count(note), nextval('seen') from scores").iloc[0].tolist() == [
        100,
        151,
    ]


def test_a_wrong_password_fails_at_once_and_none_is_shown_or_stored(
    job, postgres, monkeypatch, command
):
    password = re.search(r"tester:(\w+)", postgres.address)[1]
    score = ["score", train(job).spec_file, "--store", job.store, "--set", to(postgres)]
    printed = command(*score)
    monkeypatch.setenv("CRM_URL", postgres.address.replace(password, f"{password}x"))
    printed += command(*score, status=2)
    assert "refused the user or the password" in printed and "Waiting" not in printed
    for mistake in ("scoring.write", "scoring.write.url_variable", "scoring.write.path"):
        printed += command(*score, "--set", f"{mistake}={postgres.address}", status=2)
    assert password not in printed and not files_holding(job.store, password)


def test_forget_reaches_every_table_that_has_had_scores(job, crm, command):
    train(job).score(to(crm, "old"))
    job.score(to(crm, "dropped"))
    job.score(to(crm))
    crm.execute("drop table dropped")
    forget = ["forget", "job", "customer-07", "--store", job.store]
    assert re.search(r"Would remove 30 row.* the table .*old", command(*forget, "--dry-run"))
    assert len(crm.read()) == len(ROWS)
    command(*forget)
    for table in ("old", "scores"):
        users = crm.read(f"select * from {table}").user
        assert len(users) == len(ROWS) - 30 and "customer-07" not in set(users)
    assert isinstance(crm, PostgresCrm) or b"customer-07" not in crm.file.read_bytes()
    assert len(open_store(job.store).list("job/deliveries/tables")) == 2


def test_a_user_who_is_forgotten_just_before_a_delivery_stays_out(crm, weeks):
    weeks.publish(1)
    forgotten = ForgottenUsers(keys=user_keys(pa.array(["7"])).tolist())
    weeks.store.write(forgotten.path("job"), forgotten.to_bytes())
    weeks.deliver(1)
    assert set(range(100)) - set(crm.read().user) == {7}


def test_forget_says_which_table_it_cannot_reach(job, postgres, sqlite, command, monkeypatch):
    train(job).score(to(postgres))
    job.score(to(sqlite))
    postgres.execute("create database other")
    monkeypatch.setattr(outages._policy, "seconds", 0.1)
    forget = ["forget", "job", "customer-07", "--store", job.store]
    for address, message in [
        ("", "CRM_URL is not set"),
        (re.sub(r":\d+/", f":{free_port()}/", postgres.address), "Cannot connect"),
        (postgres.address.removesuffix("postgres") + "other", "leads to another database"),
    ]:
        monkeypatch.setenv("CRM_URL", address)
        printed = " ".join(command(*forget, status=1).split())
        assert "may still be in the table" in printed and message in printed
    assert len(sqlite.read()) == len(ROWS) - 30 and not files_holding(job.store, "customer-07")
    monkeypatch.setenv("CRM_URL", postgres.address.replace("127.0.0.1", "localhost"))
    command(*forget)
    assert len(postgres.read()) == len(ROWS) - 30


def test_forget_finds_a_table_whatever_its_users_default_schema(postgres, tmp_path, monkeypatch):
    postgres.execute("create schema tester")  # which the user's search path starts with
    (weeks := Weeks(tmp_path, postgres.write() | {"table": "mine"})).score(1)
    monkeypatch.setenv("CRM_URL", f"{postgres.address}?options=-csearch_path%3Dpublic")
    forgotten = ForgottenUsers(keys=user_keys(pa.array(["7"])).tolist())
    delivery.erase_from_tables(weeks.store, "job", forgotten, dry_run=False)
    assert len(postgres.read("select * from tester.mine")) == 99


def test_a_user_without_special_rights_can_deliver(postgres, tmp_path, monkeypatch):
    postgres.execute("create role writer login password 'x'")
    postgres.execute(f'grant all on schema "{postgres.schema}" to writer')
    monkeypatch.setenv("CRM_URL", re.sub(r"tester:\w+", "writer:x", postgres.address))
    for week in (1, 2):
        Weeks(tmp_path, postgres.write()).score(week)
    assert set(postgres.read().week) == {2}


def test_a_pod_makes_no_sqlite_file_that_would_vanish(sqlite, tmp_path, monkeypatch):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    with pytest.raises(Failure, match="vanish with this pod"):
        Weeks(tmp_path, sqlite.write()).score(1)


@pytest.mark.parametrize("target", ["kfp", "argo"])
def test_only_the_scoring_pod_gets_the_address(job, target):
    write = {"kind": "sql", "url_variable": "CRM_URL", "table": "scores"}
    spec = load_spec(job.write(None, scoring={"after_retraining": True, "write": write}).spec_file)
    compile_pipeline(spec, job.folder / "pipeline.yaml", target=target)
    text = (job.folder / "pipeline.yaml").read_text()
    assert len(re.findall(r"(?:secretKey|key): CRM_URL", text)) == 1


def test_doctor_tries_the_table_and_leaves_nothing(job, postgres, monkeypatch):
    spec = load_spec(job.write(None, scoring={"write": postgres.write()}).spec_file)
    monkeypatch.delenv("CRM_URL")

    def check(address=postgres.address, store=job.store):
        return check_destination(spec, {"CRM_URL": address}, "team", open_store(store)).state

    assert (check(), check("")) == ("ok", "problem")
    assert check(re.sub(r":\d+/", f":{free_port()}/", postgres.address)) == "unknown"
    assert postgres.read("select to_regclass('scores') is null").iat[0, 0]
    with monkeypatch.context() as patch:
        patch.setenv("CRM_URL", postgres.address)
        Weeks(job.store, postgres.write()).score(1)
    assert check() == "ok" and len(postgres.read()) == 100
    with pytest.raises(InputError, match="another model"):
        check(store=str(job.folder / "elsewhere"))
    postgres.execute("create role reader login password 'x'")
    with pytest.raises(InputError, match="permission denied"):
        check(re.sub(r"tester:\w+", "reader:x", postgres.address))

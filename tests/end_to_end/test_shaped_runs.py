"""A spec that joins, derives and filters gives the model that rows shaped beforehand give."""

import json
import sqlite3
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from support.job import Job, files_holding, shared_between_tests
from support.logs import CHURN, SPEND, day, orders, write_log
from support.messages import assert_names

from userfold.core import load_model
from userfold.core.errors import InputError
from userfold.core.serving.server.live_model import LoadedVersion
from userfold.core.serving.server.protocol import InferenceRequest
from userfold.pipelines.forgetting import forget_users

ITEMS = pd.DataFrame(
    {"item": [f"{n:03}" for n in range(12)], "price": np.arange(12) + 0.5, "supplier": "Acme Ltd"}
)
SHAPING = {
    "join": {"path": "items.csv", "key": "item"},
    "derive": {"amount": "qty * price", "qty": "qty / 10"},
    "filter": "kind = 'sale' AND y < 9",
}
FEATURES = {"numeric": ["amount", "qty"]}


def sales(rows=1500):
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "user": [f"user-{n}" for n in random.integers(150, size=rows)],
            "item": random.integers(12, size=rows),
            "qty": random.integers(1, 10, size=rows),
            "kind": random.choice(["sale", "test"], rows, p=[0.8, 0.2]),
        }
    )
    return table.assign(y=table.qty * (table.item + 0.5) / 10 + random.normal(0, 0.1, rows))


def by_hand(table):
    table = table[table.kind == "sale"].assign(qty=table.qty / 10)
    return table.assign(amount=table.qty * (table.item + 0.5))


@shared_between_tests
def trained(job):
    ITEMS.to_csv(job.folder / "items.csv", index=False)
    job.write(sales(), data=SHAPING, features=FEATURES).run()


def warnings_of(result):
    return " ".join(result.warnings)


def test_the_model_is_that_of_rows_shaped_beforehand(job, tmp_path_factory):
    trained(job)
    table = sales()
    other = Job(tmp_path_factory.mktemp("by-hand"))
    other.write(by_hand(table[table.y < 9]), file="data.parquet", features=FEATURES).run()
    dropped = job.summary("split-by-user")["dropped"]
    assert dropped == {"rows that do not pass data.filter": len(table) - len(other.rows())}
    (job.folder / "items.csv").unlink()
    # The condition on the target chose rows to train on, and does not choose those to score.
    for new in (table, table.drop(columns="y")):
        pd.testing.assert_frame_equal(job.predict(new), other.predict(by_hand(table)), atol=1e-5)


def test_python_and_the_server_keep_scores_with_their_rows(job):
    trained(job)
    rows = sales(30).drop(columns="y").set_axis(range(100, 130))
    expected = job.predict(rows).y_pred.to_numpy()
    is_kept = (rows.kind == "sale").to_numpy()
    with pytest.warns(UserWarning, match=f"{(~is_kept).sum()} rows that do not pass data.filter"):
        scores = load_model("job", job.store).predict(rows)
    assert list(scores.index) == list(rows.index[is_kept])
    np.testing.assert_allclose(scores.y_pred, expected, rtol=1e-6)

    server = LoadedVersion(job.registry(), 1)
    assert {item["name"] for item in server.metadata()["inputs"]} == {"item", "qty", "kind"}
    inputs = {name: rows[name].to_numpy(float) for name in ("item", "qty")}
    inputs["kind"] = rows.kind.to_numpy(object)
    response = server.infer(
        InferenceRequest(id=None, inputs=inputs, output_names=[], parameters={})
    )
    [served] = [np.array(output["data"], float) for output in response["outputs"]]
    assert "null" in json.dumps(response, allow_nan=False)
    np.testing.assert_allclose(served[is_kept], expected, rtol=1e-6)
    assert np.isnan(served[~is_kept]).all()


def test_a_bundle_keeps_its_lookup_table_and_score_adds_new_keys(job):
    trained(job)
    [join] = job.registry().bundle(1).parse_options.shaping.joins
    assert join.columns == ["price"]
    rows = pd.DataFrame({"user": "user-1", "item": [3, 40], "qty": 5, "kind": "sale"})
    before = job.predict(rows).y_pred
    todays = pd.concat([ITEMS.assign(price=99.5), pd.DataFrame({"item": ["040"], "price": [3.5]})])
    todays.to_csv(job.folder / "items.csv", index=False)
    assert job.predict(rows).y_pred.equals(before) and before[0] != before[1]
    assert job.predict(rows, f"data.join.0.path={job.folder}/items.csv").y_pred[0] > before[0]

    rows.to_csv(job.folder / "new.csv", index=False)
    result = job.score("scoring.path=new.csv")
    np.testing.assert_allclose(pd.read_parquet(result.artifacts["scores"]).y_pred, before[0])
    assert_names(warnings_of(result), "12 keys", "data.join.0")


def test_the_live_model_is_judged_with_its_own_shaping(job):
    trained(job)
    assert job.run().outcome == "unchanged"
    first = job.registry().bundle(1).load_evaluation().targets["y"]
    (job.folder / "items.csv").write_text(ITEMS.assign(price=ITEMS.price[::-1].values).to_csv())
    quiet = ["train.warm_start=false", "checks.drift=off", "checks.constant=off"]
    job.run("data.derive.qty=qty / 9", *quiet, until="evaluate")
    assert job.rows().groupby("item").price.first()[0] == 11.5
    live = job.evaluation().baselines["live"]
    assert live["rmse"] == pytest.approx(first.metrics["rmse"].value, rel=1e-4)

    job.run("data.filter=qty < 0.9", *quiet, until="evaluate")  # which has rows that it left out
    assert job.evaluation().baselines["live"]["rmse"] < 1.5 * live["rmse"]
    result = job.run("data.derive.y=y * 2", *quiet)
    assert result.outcome == "rejected", result.reason
    assert_names(result.reason, "data.derive", "'y'")


def test_a_versions_own_filter_guards_its_expressions_in_the_gate(job):
    data = {"derive": {"share": "100 // (qty - 1)"}, "filter": "qty > 1"}
    job.write(sales(), data=data).run()
    job.run("data.derive.share=99 // (qty - 1)", until="evaluate")
    assert "live" in job.evaluation().baselines


@pytest.mark.parametrize("has_cutoffs", [False, True])
def test_a_live_model_with_history_is_compared_after_the_filter_is_loosened(job, has_cutoffs):
    log = orders(200)
    log["at"] += pd.to_timedelta(log.index, "s")
    log.loc[log.user < 30, "amount"] = 10
    data = {"time": "at", "filter": "amount > 20"}
    if has_cutoffs:
        write_log(job, log, data=data, history={"events": 0}, targets=[SPEND | {"column": "y"}])
    else:
        log["y"] = log.user % 7 + np.random.default_rng(0).normal(0, 0.1, len(log))
        job.write(log, data=data, history={"events": 0})
    first = job.run("gate.tolerance=9")
    assert first.outcome == "promoted"
    wider = "data.filter=amount > 3"
    quiet = [f"checks.{name}=off" for name in ("gaps", "units", "drift")]
    job.run(wider, *quiet, until="evaluate")
    live, test = job.evaluation().baselines["live"], job.split("test")
    if has_cutoffs:
        assert set(test.user) - set(log.user[log.amount > 20]) and np.isfinite(live["rmse"])
        return
    # Each row is scored as the live model serves it, if it does.
    job.result = first
    scores = pd.concat([job.predict(log), job.predict(log, wider)])
    test = test.merge(scores.drop_duplicates(["user", "at"]), on=["user", "at"])
    assert live["rmse"] == pytest.approx(((test.y_pred - test.y) ** 2).mean() ** 0.5, rel=1e-4)


def test_a_changed_lookup_table_is_not_hidden_by_reused_parts(job):
    (job.folder / "data").mkdir()
    sales()[:700].to_csv(job.folder / "data/a.csv", index=False)
    data = SHAPING | {"path": "data", "join": {"path": "data/items.csv", "key": "item"}}
    job.write(sales()[700:], file="data/b.csv", data=data)
    for factor in (1, 2):
        ITEMS.assign(price=ITEMS.price * factor).to_csv(job.folder / "data/items.csv", index=False)
        job.run(until="split-by-user")
        rows = job.rows()
        np.testing.assert_allclose(rows.price, (rows.item + 0.5) * factor)


def test_what_is_made_from_a_label_is_no_feature(job):
    table = sales().assign(late=lambda rows: rows.qty % 2).rename(columns={"y": "delay"})
    derive = {"y": "delay > 3", "twice": "delay * 2", "half": "y::int / 2", "odd": "late + 1"}
    derive["number"] = "substr(user, 6)::int"
    job.write(table, "binary", data={"derive": derive}, features={"exclude": ["late"]})
    result = job.run()
    assert set(job.registry().bundle(1).schema.input_columns) == {"item", "qty", "kind"}
    assert_names(warnings_of(result), "'delay'", "'twice'", "'half'", "'odd'", "'number'")
    assert len(job.predict(table[["item", "qty", "kind"]])) == len(table)
    for feature in ("half", "delay"):
        with pytest.raises(InputError, match=f"'{feature}'.*leak"):
            job.run(f"features.numeric=[{feature}]", until="compute-stats")


def customers_as_of_today(job, log):
    totals = log.groupby("user").agg(total_orders=("at", "size"))
    totals["region"] = np.random.default_rng(0).choice(["north", "south"], len(totals))
    totals.to_csv(job.folder / "customers.csv")
    return {"path": "customers.csv", "key": "user"}


def test_a_log_with_a_table_of_users_as_of_today(job):
    log = orders().assign(user=lambda rows: "user-" + rows.user.astype(str))
    visits = log.sample(frac=0.5, random_state=0)[["user", "at"]]
    visits.assign(page=np.arange(len(visits)) % 3).to_csv(job.folder / "visits.csv", index=False)
    (job.folder / "pages.csv").write_text("page,words\n0,100\n1,250\n2,40\n")
    other_log = {
        "path": "visits.csv",
        "time": "at",
        "join": {"path": "pages.csv", "key": "page"},
        "derive": {"minutes": "words / 50"},
        "filter": "minutes > 1",
    }
    data = {"join": customers_as_of_today(job, log), "filter": "kind = 'sale'"}
    history = {"logs": [other_log], "events": 0}
    result = write_log(job, log, data=data, history=history, targets=[CHURN]).run()
    assert_names(warnings_of(result), "'total_orders' mirrors")
    bundle = job.registry().bundle(1)
    read = {(feature.table, feature.column) for feature in bundle.derivation.features}
    assert ("visits", "minutes") in read and ("", "region") in read
    assert ("", "total_orders") not in read
    assert job.summary("split-by-user")["dropped"]["rows that do not pass data.filter"] == sum(
        log.kind != "sale"
    )

    # The scores are those of the features that training derived.
    [users] = bundle.parse_options.shaping.joins
    assert not users.rows and not files_holding(result.artifacts["bundle"], "user-1")
    (job.folder / "pages.csv").unlink()
    examples = job.split("test")
    examples = examples[examples["at"] == examples["at"].max()]
    scores = job.predict(log, as_of=str(examples["at"].max())).set_index("user")
    expected = job.onnx(examples)[0][:, 0]
    np.testing.assert_allclose(scores.y_pred[examples.user], expected, atol=1e-5)

    forget_users(job.registry(), ["user-123"], dry_run=False)
    assert not files_holding(job.store, "user-123")
    (job.folder / "customers.csv").unlink()
    with pytest.raises(InputError, match=r"data\.join\.0\.path"):
        job.predict(log)


@pytest.mark.parametrize("sections", [{}, {"history": {"events": 0}}], ids=["plain", "history"])
def test_a_joined_total_of_today_stops_a_table(job, sections):
    log = orders()
    log["y"] = log.groupby("user")["at"].shift(-1).isna()
    data = {"time": "at", "join": customers_as_of_today(job, log)}
    job.write(log, "binary", data=data, **sections)
    result = job.run(until="compute-stats")
    assert result.outcome == "stopped"
    assert_names(result.reason, "'total_orders'", "features.exclude")
    assert "region" not in result.reason
    assert not job.run("features.exclude=[total_orders]", until="compute-stats").reason


def test_earlier_labels_are_filtered_as_in_training(job):
    log = orders(150).rename(columns={"amount": "y"})
    log["at"] += pd.to_timedelta(log.index, "s")
    data = {"time": "at", "filter": "y IS NOT NULL AND y < 40"}
    job.write(log, data=data, history={"events": 0}, gate={"promote": False}).run()
    newest = log[log.y < 40].groupby("user").tail(1).index
    hidden = log.assign(y=log.y.drop(newest))
    scores = job.predict(hidden)
    pd.testing.assert_frame_equal(scores, job.predict(log[log.y < 40]))


def test_no_history_feature_compares_with_what_the_label_gives(job):
    log = orders(150).assign(y=lambda rows: rows.amount > 20)
    data = {"time": "at", "derive": {"size": "if(y, 'large', 'small')"}}
    job.write(log.drop(columns="amount"), "binary", data=data, history={"events": 0})
    job.run(until="compute-stats")
    names = list(job.stats())
    assert any("same_kind" in name for name in names)
    assert not any("size" in name for name in names)


def test_a_total_of_today_is_found_under_a_key_that_users_share(job):
    log = orders()
    random = np.random.default_rng(0)
    # Each shop is busy early or late, so its earlier rows do not tell its total.
    weights = random.gamma(2, size=(2, 120))
    shops = [random.choice(120, len(log), p=each / each.sum()) for each in weights]
    log["shop"] = np.where(log["at"] < log["at"].quantile(0.7), *shops)
    table = log.groupby("shop").agg(sold=("at", "size")).assign(floors=random.integers(1, 9, 120))
    table.to_csv(job.folder / "shops.csv")
    data = {"join": {"path": "shops.csv", "key": "shop"}}
    result = write_log(job, log, data=data, history={"events": 0}).run(until="split-by-user")
    assert "'sold' mirrors" in warnings_of(result) and "'floors'" not in warnings_of(result)


@pytest.mark.parametrize("is_log", [True, False])
def test_a_products_total_is_found_in_online_retail_and_its_price_passes(job, public, is_log):
    log = pd.read_parquet(public / "data/online-retail/transactions.parquet")
    products = log.groupby("StockCode").agg(
        sold=("Quantity", "sum"), list_price=("UnitPrice", "median"), name=("Description", "first")
    )
    products["category"] = products.pop("name").str.split().str[-1]
    products.to_csv(job.folder / "products.csv")
    log = log.loc[log.CustomerID % 2 == 0, ["CustomerID", "InvoiceDate", "StockCode", "Quantity"]]
    log.columns = ["user", "at", "StockCode", "Quantity"]
    data = {"time": "at", "join": {"path": "products.csv", "key": "StockCode"}}
    data["derive"] = {"share": "Quantity / sold"}
    if is_log:
        write_log(job, log, file="data.parquet", data=data, history={"events": 0})
        found = warnings_of(job.run(until="split-by-user"))
    else:
        job.write(log.assign(y=log.user % 3), file="data.parquet", data=data)
        found = job.run(until="compute-stats").reason
    assert "'sold' mirrors" in found and "'share' mirrors" in found
    assert "'list_price' mirrors" not in found and "'category' mirrors" not in found


def test_a_trait_that_decides_how_often_a_product_sells_is_no_leak(job):
    log, random = orders(), np.random.default_rng(0)
    appeal = random.lognormal(size=300)
    log["product"] = random.choice(300, len(log), p=appeal / appeal.sum())
    pd.DataFrame({"appeal": appeal}).to_csv(job.folder / "products.csv", index_label="product")
    data = {"join": {"path": "products.csv", "key": "product"}}
    result = write_log(job, log, data=data, history={"events": 0}).run(until="split-by-user")
    assert "mirrors" not in warnings_of(result)


@pytest.mark.parametrize("is_derived", [True, False])
def test_a_list_price_is_no_leak_though_later_amounts_tell_it_better(job, is_derived):
    log, random = orders(2500), np.random.default_rng(0)
    price = random.lognormal(3, 1.2, 300).round(2)
    quarters = (log["at"].rank(pct=True) * 3.99).astype(int)
    weights = np.where(np.arange(4)[:, None] == random.integers(4, size=300), 6.0, 1.0)
    choices = [random.choice(300, len(log), p=each / each.sum()) for each in weights]
    log = log.assign(product=np.choose(quarters, choices), qty=random.integers(1, 4, len(log)))
    log["amount"] = log.qty * price[log["product"]]
    products = log.groupby("product").agg(revenue=("amount", "sum"))
    products.assign(price=price[products.index]).to_csv(job.folder / "products.csv")
    data = {"join": {"path": "products.csv", "key": "product"}}
    if is_derived:
        log, data["derive"] = log.drop(columns="amount"), {"amount": "qty * price"}
    found = warnings_of(
        write_log(job, log, data=data, history={"events": 0}).run(until="split-by-user")
    )
    assert "'revenue' mirrors" in found
    assert "'price' mirrors" not in found and "'amount' mirrors" not in found


def test_a_backtest_shapes_the_rows_that_it_scores(job, command):
    log = orders(200).rename(columns={"amount": "price"}).assign(qty=2)
    data = {"derive": {"amount": "qty * price"}, "filter": "price > 5"}
    sections = {"targets": [SPEND], "history": {"events": 0}, "train": {"epochs": 1}}
    write_log(job, log, data=data, **sections)
    arguments = ("backtest", job.spec_file, "--store", job.store, "--dates=1")
    [shaped] = command.json(*arguments)["dates"]
    write_log(job, log[log.price > 5].assign(amount=log.price * 2), **sections)
    [beforehand] = command.json(*arguments)["dates"]
    assert shaped["users"] == beforehand["users"]
    assert shaped["baselines"]["spend"] == beforehand["baselines"]["spend"]


def test_real_performance_has_labels_from_shaped_rows(job):
    log = orders(200).rename(columns={"amount": "price"}).assign(qty=2)
    data = {"derive": {"amount": "qty * price"}, "filter": "price > 5"}
    sections = {"data": data, "targets": [SPEND], "history": {"events": 0}}
    write_log(job, log[log["at"] < day(200)], **sections).run()
    scores = pd.read_parquet(job.score().artifacts["scores"])
    write_log(job, log, **sections)
    [record] = job.score().performance
    is_counted = log["at"].between(scores["at"][0], scores["at"][0] + pd.Timedelta("30D"), "left")
    counted = log[is_counted & (log.price > 5) & (log.kind == "sale")]
    spend = (counted.price * 2).groupby(counted.user).sum().reindex(scores.user, fill_value=0)
    error = np.abs(spend.to_numpy() - scores.spend_pred).mean()
    assert record.targets["spend"].metrics["mae"].value == pytest.approx(error, rel=1e-4)


def test_a_forecast_with_a_derived_time_and_target(job):
    steps = np.arange(1200) % 20
    table = pd.DataFrame({"user": np.arange(1200) // 20, "week": steps // 7, "day": steps % 7})
    table["cents"] = 100 * (table.user % 5 + np.sin(steps)).round(2)
    data = {
        "time": "t",
        "derive": {"t": "week * 7 + day", "y": "cents / 100"},
        "filter": "y > -0.5",
    }
    window = {"length": 4, "horizon": 1}
    job.write(table, data=data, window=window, model={"name": "gru"}).run()
    shuffled = table.sample(frac=1, random_state=0)
    scores = job.predict(shuffled)
    kept = shuffled[shuffled.cents > -50]
    assert list(scores.t) == list(kept.week * 7 + kept.day)


def test_a_lookup_table_from_a_database(job):
    with sqlite3.connect(job.folder / "shop.db") as database:
        users = pd.DataFrame({"id": [f"user-{n}" for n in range(150)], "tier": np.arange(150) % 3})
        users.to_sql("users", database, index=False)
    source = {"kind": "sql", "path": "shop.db", "query": "SELECT * FROM users"}
    job.write(sales(), data={"join": {"source": source, "key": "user", "table_key": "id"}})
    job.run(until="split-by-user")
    rows = job.rows()
    assert (rows.tier == rows.user.str[5:].astype(int) % 3).all()
    assert files_holding(job.store, "user-123")
    forget_users(job.registry(), ["user-123"], dry_run=False)
    assert not files_holding(job.store, "user-123")
    job.run(until="split-by-user")
    assert not files_holding(job.store, "user-123")


@pytest.mark.parametrize("origin", ["file", "database", "earlier join"])
def test_forgotten_users_stay_out_of_a_lookup_that_knows_only_their_address(job, origin):
    table = sales().assign(email=lambda rows: rows.user.str[5:] + "@example.org")
    table.loc[table.user == "user-123", "item"] = 77  # which nobody else has bought
    people = table[["user", "email"]].drop_duplicates()
    people.to_csv(job.folder / "people.csv", index=False)
    with sqlite3.connect(job.folder / "shop.db") as database:
        table.to_sql("sales", database, index=False)
        pd.DataFrame({"address": people.email, "tier": 1}).to_sql("tiers", database, index=False)
        pd.DataFrame({"item": range(78), "price": 2}).to_sql("items", database, index=False)

    def source(name):
        return {"source": {"kind": "sql", "path": "shop.db", "query": f"SELECT * FROM {name}"}}

    join = [
        source("tiers") | {"key": "email", "table_key": "address"},
        source("items") | {"key": "item"},
    ]
    if origin == "earlier join":
        table, join = table.drop(columns="email"), [{"path": "people.csv", "key": "user"}, *join]
    data = {"join": join} | (source("sales") | {"path": ""} if origin == "database" else {})
    job.write(table, data=data, features={"numeric": ["qty"]}).run(until="snapshot")
    assert files_holding(job.store, "123@example.org")
    for user in ("user-123", "user-124"):  # The first has deleted the lookups' extracts.
        assert not forget_users(job.registry(), [user], dry_run=False).warnings
    job.run(until="split-by-user")
    assert not files_holding(job.store, "123@example.org")
    assert not files_holding(job.store, "124@example.org")
    assert (job.rows().tier == 1).all()
    extracts = map(pd.read_parquet, Path(job.store, "job/sources").glob("*/*.parquet"))
    assert [len(rows) for rows in extracts if "price" in rows] == [78]

    (job.folder / "data.csv").unlink()
    warnings = forget_users(job.registry(), ["user-125"], dry_run=False).warnings
    assert len(warnings) == (origin != "database")


@pytest.mark.parametrize(("flags", "name"), [(["--sum=spend"], "spend"), ([], "amount")])
def test_init_proposes_a_quantity_times_a_price(tmp_path, command, flags, name):
    log = orders(60).rename(columns={"amount": "Unit Price"}).assign(Qty=2)
    log[log["at"] < day(200)].to_csv(tmp_path / "log.csv", index=False)
    spec = tmp_path / "spec.yaml"
    command(
        "init", tmp_path / "log.csv", "--user=user", "--time=at", "--churn=30d", *flags, "-o", spec
    )
    assert yaml.safe_load(spec.read_text())["data"]["derive"] == {name: 'Qty * "Unit Price"'}

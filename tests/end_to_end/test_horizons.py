"""One model forecasts several horizons, from the past and from what is known in advance."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from userfold.core import InputError, load_model
from userfold.core.examples.windows import Windows, fit_time_step, forecast_times
from userfold.core.serving.server.graph_model import GraphModel

DAYS = 70
WINDOW = {"length": 14, "horizon": [1, 3, 7], "known": ["price", "holiday"]}


def sales(shops=40):
    random = np.random.default_rng(0)
    day = np.tile(np.arange(DAYS), shops)
    price, holiday = (
        random.normal(size=len(day)),
        random.choice(["none", "fair", "feast"], len(day)),
    )
    y = 20 + 4 * np.sin(day * 2 * np.pi / 7) - price + 3 * (holiday == "feast")
    return pd.DataFrame(
        {
            "user": np.repeat(np.arange(shops), DAYS),
            "date": pd.Timestamp("2025-01-01") + pd.to_timedelta(day, "D"),
            "price": price,
            "holiday": holiday,
            "y": y + random.normal(0, 0.2, len(day)),
        }
    )


def forecast_job(job, table, **window):
    sections = {"data": {"time": "date"}, "train": {"epochs": 15}, "features": {"exclude": "date"}}
    return job.write(table, window=WINDOW | window, model={"name": "linear"}, **sections)


def test_each_horizon_has_its_output_its_time_and_its_metrics(job):
    table = sales()
    result = forecast_job(job, table).run()
    assert list(result.metrics) == ["y_1", "y_3", "y_7"]
    test = job.split("test")
    by_user = test.groupby("user").y
    for horizon in WINDOW["horizon"]:
        baselines, y_true = result.baselines[f"y_{horizon}"], by_user.shift(-horizon)
        expected = {
            "last_value": test.y,
            "seasonal": by_user.shift(-horizon % 7).fillna(test.y),
            "moving_average": by_user.transform(lambda y: y.rolling(14, 1).mean()),
        }
        for name, y_pred in expected.items():
            rmse = ((y_pred - y_true) ** 2).mean() ** 0.5
            assert baselines[name]["rmse"] == pytest.approx(rmse)
        # Without the future prices and holidays, no model could get below 1.7.
        assert result.metrics[f"y_{horizon}"]["rmse"].value < 1.4
    assert "strongest simple baseline" in result.reason and "`seasonal`" in result.reason

    shuffled = table.sample(frac=1, random_state=0).reset_index(drop=True)
    scores = job.predict(shuffled)
    assert (scores.date_7 - scores.date == pd.Timedelta(days=7)).all()
    joined = scores.merge(table.rename(columns={"date": "date_3"}), on=["user", "date_3"])
    assert ((joined.y_pred_3 - joined.y) ** 2).mean() ** 0.5 < 1.4


def test_a_forecast_does_not_see_later_labels_and_asks_for_future_rows(job):
    table = sales()
    forecast_job(job, table).run()
    model = load_model(job.result.artifacts["bundle"])
    is_future = table.date > "2025-03-01"
    with pytest.warns(UserWarning, match="40 series end.*window.known"):
        usual = model.predict(table)
    with pytest.warns(UserWarning, match="'y' is missing") as caught:
        blind = model.predict(table.assign(y=table.y.mask(is_future)))
    assert len(caught) == 1
    pd.testing.assert_frame_equal(usual[~is_future], blind[~is_future])


def test_the_server_takes_the_leads_that_the_signature_lists(job):
    table = sales()
    forecast_job(job, table).run()
    shop = table[table.user == 0]
    request = {
        spec["name"]: shop[spec["column"]].to_numpy()[None, spec["ahead"] : spec["ahead"] + 14]
        for spec in json.loads(job.bundle_file("signature.json").read_text())["inputs"]
    }
    server = GraphModel(job.registry().bundle(1))
    assert server.infer(request)["y_pred_3"][0, 0] == pytest.approx(job.predict(shop).y_pred_3[13])
    del request["price_ahead_7"]
    with pytest.raises(InputError, match="lacks 'price_ahead_7'"):
        server.infer(request)


def test_a_horizon_can_be_added_and_the_others_are_still_compared(job):
    forecast_job(job, sales()).run()
    result = job.run("window.horizon=[1, 2, 3, 7]", "train.warm_start=true")
    compared = [name for name, baselines in result.baselines.items() if "live" in baselines]
    assert compared == ["y_1", "y_3", "y_7"]
    assert job.score().outcome == "scored"


@pytest.mark.parametrize(
    ("dates", "next_dates"),
    [
        (["2024-11-30", "2024-12-31", "2025-01-31"], ["2025-02-28", "2025-03-31"]),
        (["2024-11-01", "2024-12-01", "2025-01-01"], ["2025-02-01", "2025-03-01"]),
        (["2025-01-01", "2025-01-29", "2025-02-26"], ["2025-03-26", "2025-04-23"]),
    ],
)
def test_times_after_the_end_follow_the_calendar(dates, next_dates):
    table = pa.table({"user": [1] * 3, "date": pd.to_datetime(dates)})
    settings = {"length": 2, "every_step": False, "horizon": 2, "horizons": [1, 2], "max_gap": None}
    windows = Windows(user="user", sequence=None, time="date", **settings)
    windows.step = fit_time_step(windows, table)
    times = [times[-1] for times in forecast_times(windows, table)]
    assert list(pd.to_datetime(times, unit="s")) == list(pd.to_datetime(next_dates))


@pytest.mark.parametrize(
    ("window", "message"),
    [
        ({"known": ["y"]}, "would leak the label"),
        ({"known": ["date"]}, "is not a feature"),
        ({"known": ["prize"]}, "Did you mean 'price'"),
        ({"horizon": 0}, "only to a forecast"),
        ({"horizon": [1, 1]}, "each only once"),
        ({"horizon": [0, 1]}, "window.horizon.0: should be greater than 0"),
        ({"horizon": [1, 100]}, "No test user.*'y_100'"),
    ],
)
def test_bad_settings_are_refused(job, window, message):
    with pytest.raises(InputError, match=message):
        forecast_job(job, sales(), **window).run(until="compute-stats")

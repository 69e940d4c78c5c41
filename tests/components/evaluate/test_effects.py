"""The direction that the report gives for each feature."""

import numpy as np
import pandas as pd
import pytest


def table():
    random, rows = np.random.default_rng(0), 4000
    up, bowl, gappy = random.normal(size=(3, rows))
    down = up + 0.5 * random.normal(size=rows)  # by itself, it rises with the target
    colour, flag = random.choice(["red", "green", "blue"], rows), random.choice(["yes", "no"], rows)
    is_gap = random.random(rows) < 0.3
    y = 3 * up - 1.5 * down + 1.5 * abs(bowl) + 2 * is_gap + 2 * (flag == "no")
    y += 2.0 * (colour == "red") - 2.0 * (colour == "blue")
    half = np.where(random.random(rows) < 0.6, np.nan, random.normal(size=rows))
    y += 2 * np.nan_to_num(half)
    columns = {
        "up": up,
        "down": down,
        "bowl": bowl,
        "half": half,
        "colour": colour,
        "flag": flag,
        "y": y,
    }
    return pd.DataFrame(columns).assign(user=range(rows), gappy=np.where(is_gap, np.nan, gappy))


@pytest.mark.parametrize("split", [{}, {"folds": 2}])
def test_each_feature_gets_its_own_direction(job, split):
    job.write(table(), split=split, train={"epochs": 15}).run(until="evaluate")
    effects = job.evaluation().effects
    kinds = [effects[name].kind for name in ("up", "down", "bowl", "gappy", "half")]
    assert kinds == ["raises", "lowers", "mixed", "missing_raises", "raises"]
    assert (effects["colour"].highest, effects["colour"].lowest) == ("red", "blue")
    assert (effects["flag"].highest, effects["flag"].lowest) == ("no", "yes")


def test_the_direction_names_the_class_that_it_is_about(job):
    rows = table()
    rows["y"] = np.select([rows.up > 0.5, rows.bowl > 0], ["big", "round"], "flat")
    job.write(rows, "multiclass").run(until="evaluate")
    effect = job.evaluation().effects["up"]
    assert (effect.kind, effect.quantity) == ("raises", "the chance that “y” is “big”")

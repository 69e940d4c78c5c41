"""On data with known causes, importance and `--explain` find them."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from userfold.core import InputError, load_model


def known_causes(task, rows=6000):
    random = np.random.default_rng(0)
    strong, weak, noise = random.normal(size=(3, rows))
    plan, colour = random.choice(["free", "paid", "trial"], (2, rows))
    signal = 3 * strong + weak + 4 * (plan == "paid") + random.normal(0, 0.3, rows)
    labels = {"regression": signal, "binary": signal > 1, "multiclass": np.digitize(signal, [0, 3])}
    columns = {"noise": noise, "colour": colour, "weak": weak, "plan": plan, "strong": strong}
    return pd.DataFrame({"user": np.arange(rows) % 300, **columns, "y": labels[task]})


@pytest.mark.parametrize("task", ["regression", "binary", "multiclass"])
def test_importance_ranks_the_causes(job, task):
    result = job.write(known_causes(task), task).run()
    assert list(result.importance["y"])[:3] == ["strong", "plan", "weak"]
    rises = result.importance_intervals["y"]
    assert rises["weak"].low > max(rises["noise"].high, rises["colour"].high, 0)
    assert "What the model relies on" in Path(result.artifacts["report"]).read_text()


def test_importance_with_windows_shuffles_whole_windows(job):
    table = known_causes("regression").assign(t=range(6000))
    table["y"] += 10 * table.groupby("user").noise.shift(2).fillna(0)
    result = job.write(table, data={"time": "t"}, window={"length": 3}).run(until="evaluate")
    assert list(result.importance["y"])[:2] == ["noise", "strong"]


def test_each_row_gets_its_own_reasons_without_torch(job):
    table = known_causes("regression")
    job.write(table).run()
    code = "import sys; sys.modules['torch'] = None; from userfold.cli.main import main; main()"
    arguments = ["predict", "job", "data.csv", "-o", "out.csv", "--explain=2", "--store", job.store]
    subprocess.run([sys.executable, "-c", code, *arguments], cwd=job.folder, check=True)
    scores = pd.read_csv(job.folder / "out.csv")
    columns = [name for name in scores.columns if not name.startswith("y_prob_")]
    assert columns == ["user", "y_pred", "reason_1", "reason_2"]
    paid = table.plan == "paid"
    effects = {"strong": 3 * table.strong, "weak": table.weak, "plan": 4 * (paid - paid.mean())}
    assert (pd.DataFrame(effects).abs().idxmax(axis=1) == scores.reason_1).mean() > 0.93
    assert scores.reason_2.isin(effects).mean() > 0.95

    model = load_model("job", job.store)
    assert model.predict(table[:50], explain=1).reason_1.tolist() == scores.reason_1[:50].tolist()
    with pytest.raises(InputError, match="Ask for at most 5"):
        model.predict(table, explain=6)

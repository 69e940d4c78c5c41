import numpy as np
import pandas as pd


def visits(users=60, rows=1800, seed=0):
    """A table with a feature of each kind, and a learnable target of each task."""
    random = np.random.default_rng(seed)
    x = random.normal(size=rows)
    colour = random.choice(["red", "green", "blue"], rows)
    flag = random.random(rows) < 0.4
    signal = x + 1.5 * (colour == "red") - flag + random.normal(0, 0.3, rows)
    return pd.DataFrame(
        {
            "user": random.permutation(rows) % users,
            "x": x.round(6),
            "colour": colour,
            "flag": flag,
            "amount": (100 + 10 * signal).round(6),
            "bought": (signal > 0).astype(int),
            "size": np.array(["small", "medium", "large"])[np.digitize(signal, [-0.5, 0.7])],
        }
    )


TARGETS = {"regression": "amount", "binary": "bought", "multiclass": "size"}


def for_task(task, **options):
    """The visits, with one target called `y`."""
    table = visits(**options)
    return table[["user", "x", "colour", "flag"]].assign(y=table[TARGETS[task]])

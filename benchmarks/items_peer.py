"""Trains RecTools' SASRec on a log for some seconds, and writes ten unseen items for each user.

RecTools needs older libraries than userfold, so this imports nothing from the project.
"""

import argparse
import time

import pandas as pd
from rectools.dataset import Dataset
from rectools.models import SASRecModel


def as_dataset(file: str) -> Dataset:
    log = pd.read_parquet(file).rename(columns={"user": "user_id", "item": "item_id"})
    log["datetime"] = pd.to_datetime(log.pop("time"), unit="D")
    return Dataset.construct(log.assign(weight=1.0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("training_log")
    parser.add_argument("scored_log")
    parser.add_argument("output")
    parser.add_argument("seconds", type=float, help="the epoch that passes this is the last")
    options = parser.parse_args()

    training, scored = as_dataset(options.training_log), as_dataset(options.scored_log)
    # The log's histories are short, and padding costs as much as an item.
    model = SASRecModel(
        n_factors=64,
        n_heads=1,
        session_max_len=15,
        loss="sampled_softmax",
        n_negatives=128,
        lr=0.003,
    )
    started, epochs = time.perf_counter(), 0
    while time.perf_counter() - started < options.seconds:
        model.fit_partial(training, min_epochs=1, max_epochs=1)
        epochs += 1
    print(f"{epochs} epochs in {time.perf_counter() - started:.0f} s")
    lists = model.recommend(scored.user_id_map.external_ids, scored, k=10, filter_viewed=True)
    lists.to_parquet(options.output)


if __name__ == "__main__":
    main()

"""`fit` needs no step, and trains each member as if it were alone."""

from dataclasses import replace

import torch
from support.data import for_task

from userfold.core import load_spec
from userfold.core.runs.outputs.split_reader import Splits
from userfold.core.store import open_store
from userfold.core.training.dataset import Dataset
from userfold.core.training.fit import fit
from userfold.core.training.member import Member


def test_members_fitted_together_equal_those_of_the_train_step(job):
    job.write(for_task("regression"), split={"folds": 2}, train={"epochs": 2}).run(until="train")
    store, spec = open_store(job.store), load_spec(job.spec_file)
    splits, members = job.output("split-by-user"), []
    for fold in splits.summary.folds:
        stats = job.output("compute-stats").for_fold(fold)
        members.append(Member(spec, stats.load_schema(store), stats.load_stats(store), fold))
    trial = replace(members[0], spec=load_spec(job.spec_file, ["train.learning_rate=0.1"]))

    fitted = fit(Dataset(Splits(store, splits)), [trial, *members], torch.device("cpu"))
    other, *weights = (member.predictor.to_bytes() for member in fitted)
    assert weights == [job.stored("train", f"fold-{n}/weights.safetensors") for n in (1, 2)]
    assert other not in weights

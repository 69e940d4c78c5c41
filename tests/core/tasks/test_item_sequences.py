"""Self-attention over long sequences of items, and the rules from which a ranking starts."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from support.logs import NEXT, START, write_log

from userfold.core.features.schema import EventSchema, NumberFeature
from userfold.core.nn.item_attention import ItemAttention
from userfold.core.nn.item_rules import RuleTerms
from userfold.core.nn.networks.interface import EventInputs
from userfold.core.tasks.item_rules import CountedRules, count_followers

TIMES = torch.tensor([0.0, 1, 1, 1, 4, 9, 9, 30, 31, 31])


def attend(items, times, now, length, positions=0):
    """Pads the events in front, to at least `length`."""
    torch.manual_seed(0)
    age = NumberFeature(column="age", source="number", fill=5, chain=[], flag_missing=False)
    schema = EventSchema(length=length, numeric=[age, age], categorical=[])
    attention = ItemAttention(schema, length, width=4).eval()
    padding = max(length - len(times), 0)
    ages = torch.cat([torch.zeros(padding), now - times])[None]
    events = EventInputs(torch.randn(*ages.shape, 2), None, ages, (ages > 0).float())
    items = torch.cat([torch.randn(padding, 4), items])[None, -length:]
    return attention(items, events, positions)[0][0]


def test_one_pass_gives_what_each_position_would_get_from_its_own_past():
    items = torch.randn(10, 4)
    of_pass = attend(items, TIMES, now=40, length=12, positions=9)
    for time, user in zip(TIMES[1:], of_pass, strict=False):
        is_past = time > TIMES
        [alone] = attend(items[is_past], TIMES[is_past], time, length=12)
        torch.testing.assert_close(user, alone, atol=1e-5, rtol=0)


@pytest.mark.parametrize("length", [12, 8], ids=["whole", "cut within an instant"])
def test_only_events_at_different_instants_have_an_order(length):
    items = torch.randn(10, 4)
    user = attend(items, TIMES, 40, length)
    torch.testing.assert_close(
        attend(items[[0, 3, 1, 2, 4, 6, 5, 7, 9, 8]], TIMES, 40, length), user
    )
    swapped = attend(items[[0, 1, 2, 3, 7, 5, 6, 4, 8, 9]], TIMES, 40, length)
    assert (swapped - user).abs().max() > 1e-3


def test_attention_learns_a_lag_that_counts_do_not_show(job):
    """Each item follows from the one seven before it, or is random. The best share is 0.76."""
    random = np.random.default_rng(0)
    plays = random.integers(8, size=(70, 80))
    for step in range(7, 80):
        is_usual = random.random(70) < 0.8
        plays[is_usual, step] = (plays[is_usual, step - 7] + 1) % 8
    log = pd.DataFrame({"user": np.arange(70).repeat(80), "at": np.tile(np.arange(80), 70)})
    log["y"] = [f"p{n}" for n in plays.ravel()]
    job.write(log, "items", data={"time": "at"}, history={"events": 24}, model={})
    settings = ["targets.0.k=1", "train.batch_size=32", "train.epochs=1"]
    assert job.run(*settings).version == 1, job.result.reason
    recall = job.evaluation().metrics["recall"].value
    assert recall > 0.65
    is_last = log["at"] == 79
    served = job.predict(log.assign(y=log.y.mask(is_last))).y_pred[is_last].str[0]
    assert (served == [f"p{n}" for n in (plays[:, 72] + 1) % 8]).mean() > 0.9

    log.replace({"y": {"p0": "new"}}).to_csv(job.folder / "data.csv", index=False)
    job.run(*settings, "train.warm_start=true", "train.steps_per_epoch=1")
    assert job.summary("train")["warm_started"]
    assert job.evaluation().metrics["recall"].value > 0.6 * recall


def test_an_untrained_model_ranks_as_well_as_buying_again(job):
    random = np.random.default_rng(0)
    user = np.arange(80).repeat(30)
    favourites = random.integers(40, size=(80, 6))[user, random.integers(6, size=len(user))]
    at = START + pd.to_timedelta(random.integers(150, size=len(user)), "D")
    log = pd.DataFrame({"user": user, "at": at, "product": [f"p{n}" for n in favourites]})
    train = {"epochs": 1, "learning_rate": 1e-9}
    write_log(job, log, targets=[NEXT], model={}, train=train, cutoffs={"every": "30d"}).run()
    evaluation = job.evaluation()
    assert evaluation.metrics["ndcg"].value > 0.9 * evaluation.baselines["own_frequent"]["ndcg"]
    assert evaluation.metrics["ndcg"].value > 2 * evaluation.baselines["popular"]["ndcg"]


def test_followers_need_two_users_and_add_up_over_the_own_items():
    rows = [(0, 2, 1), (0, 2, 2), (0, 3, 1), (0, 3, 1), (2, 2, 1), (2, 2, 3), (-1, 2, 1)]
    pairs = pd.DataFrame(rows, columns=["earlier", "later", "user"]).assign(steps=0)
    followers, shares = count_followers(pa.table(pairs))
    assert followers == [[2], [], [2]]
    assert shares == [[round(2 / 9, 4)], [], [round(2 / 7, 4)]]

    rules = CountedRules(decay_rate=0, repeat_share=0, followers=followers, follower_shares=shares)
    terms = RuleTerms(rules, mean_log_share=0)
    terms.follower_weight.fill_(1)
    slots, values = terms.of_followers(torch.tensor([[2, 4, 9]]), torch.tensor([[1.0, 1, 2]]))
    logits = torch.zeros(1, 10).scatter_add(1, slots, values)[0]
    assert logits.nonzero().tolist() == [[4]]
    assert logits[4] == pytest.approx(np.log1p((2 / 9 + 2 / 7) / 4 / 3e-3), abs=1e-3)

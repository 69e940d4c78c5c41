"""Next items: ranks a catalogue for what a user has in the next span, or in the next row.

`y_true` holds the keys of a label's items, and `y_pred` the best items' positions in the catalogue.
"""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..documents import left_out_if_empty
from ..errors import InputError
from ..io.column_types.cells import Cells, as_numbers
from ..io.column_types.type_inference import Column
from ..io.stats import ColumnStats
from ..metrics.metric import GateLoss, Metric
from ..metrics.weighting import MetricFunction, RowWeights, mean_function
from ..nn.networks.interface import FIRST_SLOT
from ..spec.columns import Target
from ..spec.durations import parse_duration
from .base import (
    Average,
    Baseline,
    LabelSpans,
    Ranking,
    Task,
    TrainingRows,
    TrainingSample,
    has_label,
    one_hot_sums_of_squares,
)
from .catalogue import (
    NO_ITEM,
    CatalogueIndex,
    ItemCounts,
    count_items,
    first_in_each_row,
    flatten_items,
    item_keys,
)
from .item_rules import (
    CountedRules,
    Followers,
    PastItems,
    count_followers,
    own_most_frequent,
    share_of_repeats,
)

if TYPE_CHECKING:
    from torch import Tensor

_DEFAULT_K = 10
_CONTEXT = 8
_MAX_CATALOGUE = 2_000_000
_LABEL_WIDTHS = (32, 1024)  # the limits of a label's room, where the cells below set it
_LABEL_CELLS = 1 << 28  # of all training labels
_MIN_PSEUDO_COUNT = 2
_MIN_NDCG = 1e-6  # keeps the inverse finite for a rule that is never right
_HALF_LIVES_TRIED = (1 / 8, 1 / 2, 2, np.inf)  # as multiples of the median age of an event
_EVENTS_TO_CHOOSE_HALF_LIFE = 200_000
_SPANS_TO_COUNT_RULES = 20_000
_ROWS_TO_COUNT_RULES = 500_000
_FOLLOWED_EVENTS = 8  # a row's item counts as a follower of this many of the newest events
#: Self-attention is trained if the median example has this many steps among the events it reads.
_LONG_SEQUENCE = 24
_MAX_ATTENDED_EVENTS = 64
_SUMMARY = np.dtype([("ndcg", np.float64), ("recall", np.float64)])


class Items(Task):
    """The catalogue has the items in the labels of at least two training users."""

    NAME = "items"
    SETTINGS = ("k", "lists_items")
    COLUMN_KIND = "categorical"
    IS_SUBJECT_OF_ROW = True
    METRICS: ClassVar = {
        "ndcg": Metric(
            "NDCG", "how near the top of the list the right items are; 1 is the best possible list"
        ),
        "recall": Metric("Recall", "the share of the right items that are in the list"),
        "inverse_ndcg": Metric(
            "Inverse NDCG",
            "1 / NDCG, by which the gate sees a relative change in NDCG as a loss",
            lower_is_better=True,
            power=-1,
            selectable=False,
        ),
    }
    HEADLINE_METRICS = ("ndcg", "recall")
    GATE_LOSS = GateLoss("inverse_ndcg", "inverse NDCG", must_beat_rules=True)
    MONITOR = "ndcg"  # the ranking still improves for epochs after the loss is lowest

    k: int
    item_column: str  # of the log
    span: float | None = None  # the length of time that a label covers, with cut-offs
    label_width: int = 1  # a label holds at most this many items
    catalogue: list[str] = []  # the most frequent first
    examples: int = 0  # the number of training labels
    counts: list[int] = []  # of the labels that have each item; 0 if a fold must not know it
    #: With cut-offs, the logarithm of each item's share of the newest labels over its share of all.
    trend: list[float] = left_out_if_empty([])
    rules: CountedRules | None = left_out_if_empty(None)
    attended_events: int = left_out_if_empty(0)  # self-attention reads this many, if any

    @classmethod
    def check_target(cls, target: Target) -> None:
        if target.label and not target.label.lists_items:
            raise ValueError("task: items needs a label such as {aggregate: items, of: product}.")
        if target.loss:
            raise ValueError(
                "task: items cannot have a `loss` of your own, because training never computes "
                "the scores of the whole catalogue. Remove it."
            )

    @classmethod
    def event_column(cls, target: Target) -> str:
        return target.label.of or "" if target.label else target.column

    @classmethod
    def fit(cls, target: Target, column: Column, stats: ColumnStats, warnings: list[str]) -> Self:
        return cls(
            column=target.column,
            task=cls.NAME,
            source=column.label_type,
            constant=[],
            k=target.k or _DEFAULT_K,
            item_column=cls.event_column(target),
            span=parse_duration(target.label.within) if target.label else None,
        )

    def fit_to_rows(self, rows: TrainingRows, warnings: list[str]) -> None:
        """A fold keeps the catalogue of all users, but counts only what its own would have."""
        times = np.concatenate([as_numbers(table[0]) for table in rows.tables([rows.time])])
        now = times.max()
        # Where few users reach the newest times, as with numbered baskets, more of the past counts.
        half_life = max(self.span / 8, now - np.quantile(times, 0.95)) if self.span else np.inf
        tables = rows.tables([rows.user, rows.time, self.column])
        found = count_items(tables, rows.user, rows.time, self.column, now, half_life)
        if found.is_shared.sum() < 2:
            raise InputError(
                f"Column {self.item_column!r} has fewer than two items that several training users "
                "have, so there is nothing to rank. Add users, or choose another column."
            )
        if not self.catalogue:
            self._choose_catalogue(found, warnings)
            self._choose_label_width(found.label_sizes, len(times), warnings)
        places = self._index.positions(item_keys(found.items))
        counts, recent = (
            np.bincount(places + 1, values * found.is_shared, len(self.catalogue) + 1)[1:]
            for values in (found.labels, found.recent)
        )
        self.examples = int(found.label_sizes[1:].sum())
        self.counts = counts.astype(np.int64).tolist()
        self.constant = _largest(counts, self.k).astype(np.float64).tolist()
        if self.span:
            self.trend = _trend(counts, recent).round(3).tolist()
        self._count_rules(rows)

    def _count_rules(self, rows: TrainingRows) -> None:
        """Reads the events of some training examples, which also show if sequences are long."""
        limit = _SPANS_TO_COUNT_RULES if self.span else _ROWS_TO_COUNT_RULES
        pairs, pieces = [], []
        for table in rows.sample([rows.user, rows.events, self.column], limit):
            if not self.span:
                pairs.append(self._pairs_of_items(table, rows))
            events = pc.mean(pc.list_value_length(table[rows.events])).as_py() or 1
            share = _EVENTS_TO_CHOOSE_HALF_LIFE / (events * min(self.examples, limit))
            pieces.append(_some_rows(table, int(share * len(table)) + 1))
        table = pa.concat_tables(pieces)
        past = PastItems.of_events(table[rows.events], self.item_column)
        half_life = self._best_half_life(table, rows.events, self._popular_keys())
        self.rules = rules = CountedRules(
            decay_rate=np.log(2) / half_life,
            repeat_share=share_of_repeats(past, self.labels(table)),
        )
        if not self.span:
            rules.followers, rules.follower_shares = count_followers(pa.concat_tables(pairs))
            self.attended_events = _events_to_attend(table[rows.events], self.item_column)

    def _pairs_of_items(self, table: pa.Table, rows: TrainingRows) -> pa.Table:
        past = PastItems.of_events(table[rows.events], self.item_column, _FOLLOWED_EVENTS)
        later = self._index.positions(self.labels(table)[:, 0])
        columns = {
            "earlier": self._index.positions(past.keys),
            "later": later[past.rows],
            "user": item_keys(table[rows.user])[past.rows],
            "steps": past.steps_ago(),
        }
        return pa.table(columns)

    def _choose_catalogue(self, found: ItemCounts, warnings: list[str]) -> None:
        """An item of one user says nothing about others, and may identify that user."""
        kept = np.flatnonzero(found.is_shared)[:_MAX_CATALOGUE]
        self.catalogue = found.items.take(kept).to_pylist()
        if left_out := len(found.items) - len(kept):
            share = 1 - found.labels[kept].sum() / found.labels.sum()
            limit = f", or are beyond the {_MAX_CATALOGUE:,} most frequent"
            warnings.append(
                f"{self.column}: {left_out:,} items, with {share:.1%} of the training labels, have "
                f"only one training user{limit if len(kept) == _MAX_CATALOGUE else ''}. The model "
                "neither stores nor predicts them."
            )
        if len(kept) < self.k:
            warnings.append(
                f"{self.column}: the catalogue has {len(kept)} items, so the lists are shorter "
                f"than k, which is {self.k}."
            )

    def _choose_label_width(self, sizes: np.ndarray, rows: int, warnings: list[str]) -> None:
        """Leaves room for labels twice as large as any in training, where memory allows."""
        if not self.span:
            return
        largest = len(sizes) - 1
        self.label_width = int(min(2 * largest, np.clip(_LABEL_CELLS // rows, *_LABEL_WIDTHS)))
        if too_large := sizes[self.label_width + 1 :].sum():
            warnings.append(
                f"{self.column}: {too_large:,} training labels have more than {self.label_width:,} "
                "items. Training and the metrics use only that many, the earliest first."
            )

    @cached_property
    def _index(self) -> CatalogueIndex:
        return CatalogueIndex(self.catalogue)

    def event_vocabulary(self) -> list[str]:
        return self.catalogue

    @property
    def label_sum_count(self) -> int:
        return 0

    def label_sums(self, y_true: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.zeros(0)

    def fit_constant(self, sums: list[float], total_weight: float) -> None:
        """The most popular items stay those of `fit_to_rows`, whatever the rows' weights are."""

    # Labels

    @classmethod
    def labels_from_log(cls, column: str, spans: LabelSpans) -> dict[str, pa.Array]:
        return {column: spans.distinct_items()}

    @property
    def label_sizes(self) -> dict[str, int]:
        return {"slots": self.label_width}

    def encode(self, cells: Cells) -> np.ndarray:
        """Returns the key of each row's first item."""
        return _or_missing(_key_matrix(cells, 1))[:, 0]

    def labels(self, table: pa.Table) -> np.ndarray:
        """A span without any item has no label, because no list is better than another there."""
        return _or_missing(_key_matrix(table[self.column], self.label_width))

    def learnable(self, y_true: np.ndarray) -> np.ndarray:
        keys = _as_matrix(y_true)
        rows, places = np.nonzero(keys > NO_ITEM)
        items = keys[rows, places]
        is_known = np.r_[self.counts, 0][self._index.positions(items)] > 0
        known = first_in_each_row(rows[is_known], items[is_known], (len(keys), keys.shape[1]))
        return _or_missing(known).reshape(y_true.shape)

    def standardise(self, y_true: np.ndarray) -> np.ndarray:
        """Returns slots, which a float32 holds exactly. The padding stays 0."""
        slots, is_item = y_true.copy(), y_true > NO_ITEM
        slots[is_item] = FIRST_SLOT + self._index.positions(y_true[is_item])
        return slots

    def unstandardise(self, labels: np.ndarray) -> np.ndarray:
        return np.r_[[NO_ITEM] * FIRST_SLOT, self._index.keys][labels.astype(np.int64)]

    def sums_of_squares(self, labels: np.ndarray, groups: np.ndarray) -> tuple[float, float]:
        return one_hot_sums_of_squares(labels, groups)

    # The network's head

    @property
    def head_names(self) -> list[str | None]:
        """The network's scores are what the ranker knows of all features besides the events."""
        return [f"context {index}" for index in range(_CONTEXT)]

    def ranking(self) -> Ranking:
        counts = np.array(self.counts)
        trend = np.array(self.trend) if self.trend else np.zeros(len(counts))
        with np.errstate(divide="ignore"):
            log_shares = np.log(counts / counts.sum())
        return Ranking(
            self.item_column,
            log_shares,
            trend,
            self.examples,
            has_spans=bool(self.span),
            rules=self.rules,
            attended_events=self.attended_events,
        )

    def loss(self, scores: Any, label: dict[str, "Tensor"]) -> "Tensor":
        return scores.cross_entropy(label["slots"].long())

    def predict(self, scores: Any, average: Average) -> dict[str, "Tensor"]:
        probabilities = scores.logits.softmax(-1)[:, FIRST_SLOT:]
        return {"pred": probabilities, "scores": probabilities}

    def choose(self, outputs: dict[str, "Tensor"]) -> dict[str, "Tensor"]:
        best = outputs["scores"].topk(self.width)
        return {"pred": best.indices, "scores": best.values}

    # Outputs

    @property
    def output_widths(self) -> dict[str, int]:
        return {"pred": self.width, "scores": self.width}

    def output_labels(self, kind: str) -> list[str]:
        return self.catalogue if kind == "pred" else []

    def output_columns(self, outputs: Mapping[str, np.ndarray]) -> dict[str, pa.Array]:
        items = self._index.text.take(outputs["pred"].ravel().astype(np.int64))
        columns = {"pred": items, "scores": pa.array(outputs["scores"].ravel())}
        return {
            self.output_name(kind): pa.FixedSizeListArray.from_arrays(values, self.width)
            for kind, values in columns.items()
        }

    # Evaluation

    def summarise(self, y_true: np.ndarray, y_pred: np.ndarray) -> np.ndarray:
        """Keeps each row's NDCG and recall, as a structured array."""
        if y_pred.dtype.names:
            return y_pred
        return self._judge(y_true, self._index.keys[y_pred.astype(np.int64)])

    def _judge(self, y_true: np.ndarray, ranked_keys: np.ndarray) -> np.ndarray:
        """An item that the model does not know is a miss, and counts in the best possible list."""
        keys = _as_matrix(y_true)
        rows, places = np.nonzero(keys > NO_ITEM)
        entries, ranks = np.nonzero(ranked_keys[rows, : self.k] == keys[rows, places, None])
        sizes = np.maximum(np.bincount(rows, minlength=len(keys)), 1)
        discounts = 1 / np.log2(np.arange(self.k) + 2)
        best_gains = discounts.cumsum()[np.minimum(sizes, self.k) - 1]
        summary = np.zeros(len(keys), _SUMMARY)
        summary["ndcg"] = np.bincount(rows[entries], discounts[ranks], len(keys)) / best_gains
        summary["recall"] = np.bincount(rows[entries], minlength=len(keys)) / sizes
        return summary

    def row_losses(self, y_true: np.ndarray, y_pred: np.ndarray) -> np.ndarray:
        """Returns NDCGs, whose mean the gate's power of -1 turns into a loss."""
        return np.maximum(self.summarise(y_true, y_pred)["ndcg"], _MIN_NDCG)

    def metric_function(
        self, y_true: np.ndarray, y_pred: np.ndarray, rows: RowWeights
    ) -> MetricFunction:
        summary = self.summarise(y_true, y_pred)
        compute_loss = super().metric_function(y_true, summary, rows)
        compute_means = _mean_metrics(summary, rows)
        return lambda counts: compute_means(counts) | compute_loss(counts)

    def event_baselines(self, events: str, sample: TrainingSample) -> dict[str, Baseline]:
        """The constant is the most popular of all time, and `popular` that of the newest labels."""
        popular = self._popular_keys()
        table = sample([events, self.column])
        past = PastItems.of_events(table[events], self.item_column)
        followers = Followers(past, self.labels(table), popular)
        rows = len(table) * _EVENTS_TO_CHOOSE_HALF_LIFE // max(len(past.rows), 1) + 1
        half_life = self._best_half_life(_some_rows(table, rows), events, popular)

        def rule(rank: Callable[[PastItems], np.ndarray]) -> Baseline:
            def judge(table: pa.Table) -> np.ndarray:
                ranked_keys = rank(PastItems.of_events(table[events], self.item_column))
                return self._judge(self.labels(table), ranked_keys)

            return _Rule(events, judge)

        return {
            "popular": rule(lambda past: np.tile(popular, (past.examples, 1))),
            "own_frequent": rule(lambda past: own_most_frequent(past, half_life, popular)),
            "follows_last": rule(followers.predict),
        }

    def _popular_keys(self) -> np.ndarray:
        ranking = self.ranking()
        return self._index.keys[_largest(ranking.log_shares + ranking.trend, self.k)]

    def _best_half_life(self, table: pa.Table, events: str, popular: np.ndarray) -> float:
        past, y_true = PastItems.of_events(table[events], self.item_column), self.labels(table)
        if not len(past.ages):
            return np.inf

        def total_ndcg(half_life: float) -> float:
            summary = self._judge(y_true, own_most_frequent(past, half_life, popular))
            return summary["ndcg"][has_label(y_true)].sum()

        return max(np.multiply(_HALF_LIVES_TRIED, np.median(past.ages)), key=total_ndcg)

    # Other versions of the model

    def can_start_from(self, parent: Task) -> bool:
        return isinstance(parent, Items) and bool(parent.span) == bool(self.span)

    def why_incomparable(self, live: Task) -> str | None:
        if isinstance(live, Items) and live.k < self.k:
            return f"it lists {live.k} items of {self.name!r}, and the candidate {self.k}"
        return super().why_incomparable(live)

    def align(
        self, live: Task, y_true: np.ndarray, y_pred: np.ndarray, missing: list[str]
    ) -> np.ndarray:
        assert isinstance(live, Items)
        return self._judge(y_true, live._index.keys[y_pred])

    # Published scores

    @classmethod
    def performance_metric(cls) -> str:
        return "ndcg"

    def performance_function(
        self, y_true: np.ndarray, scores: pa.ChunkedArray, rows: RowWeights
    ) -> MetricFunction:
        return _mean_metrics(self._judge(y_true, _key_matrix(scores, self.width)), rows)


class _Rule(NamedTuple):
    """Its predictions are summaries, because they may hold items outside the catalogue."""

    column: str
    judge: Callable[[pa.Table], np.ndarray]

    def predict(self, table: pa.Table) -> np.ndarray:
        return self.judge(table)


def _events_to_attend(events: Cells, column: str) -> int:
    past = PastItems.of_events(events, column, _MAX_ATTENDED_EVENTS)
    steps = np.zeros(past.examples)
    np.maximum.at(steps, past.rows, past.steps_ago() + 1)
    return int(np.bincount(past.rows).max()) if np.median(steps) >= _LONG_SEQUENCE else 0


def _some_rows(table: pa.Table, count: int) -> pa.Table:
    return table.take(np.random.default_rng(0).permutation(len(table))[:count])


def _trend(counts: np.ndarray, recent: np.ndarray) -> np.ndarray:
    """Shrinks the ratios by empirical Bayes, so that there is no trend where they are all noise."""
    expected = counts * recent.sum() / max(counts.sum(), 1)
    is_seen = expected > 0
    excess = np.sum((recent - expected)[is_seen] ** 2 / expected[is_seen] - 1)
    if excess <= 0:
        return np.zeros(len(counts))
    pseudo_count = max(expected.sum() / excess, _MIN_PSEUDO_COUNT)
    return np.log((recent + pseudo_count) / (expected + pseudo_count))


def _mean_metrics(summary: np.ndarray, rows: RowWeights) -> MetricFunction:
    return mean_function(
        rows, lambda part: {name: part[name] for name in ("ndcg", "recall")}, summary
    )


def _largest(values: np.ndarray, count: int) -> np.ndarray:
    return np.argsort(-values, kind="stable")[:count]


def _key_matrix(cells: Cells, width: int) -> np.ndarray:
    rows, items = flatten_items(cells)
    return first_in_each_row(rows, item_keys(items), (len(cells), width))


def _or_missing(keys: np.ndarray) -> np.ndarray:
    keys[keys[:, 0] == NO_ITEM] = np.nan
    return keys


def _as_matrix(y_true: np.ndarray) -> np.ndarray:
    return y_true[:, None] if y_true.ndim == 1 else y_true

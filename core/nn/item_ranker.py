"""The head that ranks a catalogue for each example, from the items in the user's past.

An item's logit is its popularity, plus its match with a vector of the user. That vector pools the
user's own items by attention, and is mixed with `ItemAttention`'s for long sequences. The user's
own items also get a term from their decayed counts, which may have either sign, so the data decides
whether items repeat. `RuleTerms` adds what is counted and not learned.
"""

from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from ..features.schema import EventSchema
from ..tasks.base import Ranking
from .item_attention import ItemAttention, run_numbers
from .item_rules import RuleTerms
from .networks.axes import AxesByParameter, Axis, Names
from .networks.interface import FIRST_SLOT, MISSING_SLOT, UNKNOWN_SLOT, EventInputs

_HALF_LIVES_IN_TIME = (np.inf, 4, 1, 1 / 4, 1 / 16)  # as multiples of the median age of an event
_HALF_LIVES_IN_STEPS = (8, 2, 0.5)  # a step is an instant at which the user has events
_WEIGHTED_COUNTS = 2  # in these, an event's weight is learned from its numbers
_COUNTS = len(_HALF_LIVES_IN_TIME) + len(_HALF_LIVES_IN_STEPS)
_RECENCY = _COUNTS - 2  # the count by which an own item's followers are weighted
_MAX_OWN_ITEMS = 128
_HEADS = 2
_HIDDEN = 16
_DROPOUT = 0.4
#: Adam moves each weight by about the learning rate in a step, so these factors set how quickly a
#: term is learned.
_COUNT_GAIN = 4.0
_MATCH_GAIN_OF_ROWS = 0.25
_MATCH_GAIN_OF_SPANS = 0.4
#: Without a penalty, the match would memorise users. Their spans are the most alike.
_L2_PENALTY_OF_ROWS = 4.0
_L2_PENALTY_OF_SPANS = 20.0
#: What has been rising or falling goes on doing so. Models stored without rules do not assume it.
_TREND_GAIN = 1.3
_SAMPLED_ITEMS = 1024
_SAMPLED_LABELS = 16
_EXAMPLES_PER_PASS = 16  # of a batch, for each that self-attention is trained on
_MIN_PASSES = 16
_EXCLUDED = -1e4  # a logit whose exponential is 0


class ItemRanker(nn.Module):
    """Its tables have a row for each slot: the unknown item, the padding, and the catalogue."""

    popularity: Tensor
    trend: Tensor  # is added only to predict, because it is true only of the newest examples
    time_rates: Tensor
    step_rates: Tensor
    #: The sampled softmax draws one item from each range of slots between two of these.
    edges: Tensor

    def __init__(self, ranking: Ranking, events: EventSchema, context: int) -> None:
        super().__init__()
        self._column = [field.column for field in events.categorical].index(ranking.column)
        self._catalogue = events.categorical[self._column].vocabulary
        self._number_names: Names = [field.column for field in events.numeric]
        penalty = _L2_PENALTY_OF_SPANS if ranking.has_spans else _L2_PENALTY_OF_ROWS
        self.penalty = penalty / max(ranking.examples, 1)
        self._match_gain = _MATCH_GAIN_OF_SPANS if ranking.has_spans else _MATCH_GAIN_OF_ROWS
        log_shares = np.maximum(ranking.log_shares, _EXCLUDED)
        self._mean_log_share = float(np.exp(log_shares) @ log_shares)
        median_age = events.numeric[0].fill or 1
        trend = ranking.trend * _TREND_GAIN if ranking.rules else ranking.trend
        constants = {
            "popularity": np.r_[[_EXCLUDED] * FIRST_SLOT, log_shares],
            "trend": np.r_[[0] * FIRST_SLOT, trend],
            "time_rates": -np.log(2) / np.array(_HALF_LIVES_IN_TIME)[:, None] / median_age,
            "step_rates": -np.log(2) / np.array(_HALF_LIVES_IN_STEPS)[:, None],
        }
        for name, values in constants.items():
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32), persistent=False)
        edges = torch.from_numpy(FIRST_SLOT + _strata(len(self._catalogue), _SAMPLED_ITEMS))
        self.register_buffer("edges", edges, persistent=False)

        self.width = width = _vector_width(len(self._catalogue), ranking.has_spans)
        self.vectors = nn.Parameter(torch.randn(len(self.popularity), width) * 0.02)
        self.of_events = nn.Linear(len(events.numeric), _WEIGHTED_COUNTS)
        self.of_user = nn.Linear(context + _COUNTS + 1, _HIDDEN)
        features = _COUNTS + _WEIGHTED_COUNTS + 1
        self.of_counts = nn.Linear(features, _HIDDEN)
        # These three give each own item its term for a repeat, and its logit in each head.
        self.from_hidden = _zero_linear(_HIDDEN, 1 + _HEADS, bias=False)
        self.from_counts = _zero_linear(features, 1 + _HEADS, bias=False)
        self.queries = _zero_linear(width, (1 + _HEADS) * width, bias=True)
        self.mix = nn.Linear((1 + _HEADS) * width + _HIDDEN, width)
        self.norm = nn.LayerNorm(width)
        self.dropout = nn.Dropout(_DROPOUT)
        self.rules = RuleTerms(ranking.rules, self._mean_log_share) if ranking.rules else None
        self.attention = None
        if ranking.attended_events:
            self.attention = ItemAttention(events, ranking.attended_events, width)

    def warm_start_axes(self) -> AxesByParameter:
        axes = {
            "vectors": {0: Axis([UNKNOWN_SLOT, MISSING_SLOT, *self._catalogue], zero_new=True)},
            "of_events.weight": {1: Axis(self._number_names, zero_new=True)},
        }
        if self.attention:
            inputs = Axis(self.attention.input_names, zero_new=True)
            axes["attention.of_numbers.weight"] = {1: inputs}
        return axes

    def forward(self, context: Tensor, events: EventInputs) -> "ItemScores":
        own = self._count_own_items(events)
        is_known = (self.popularity[own.slots] > _EXCLUDED).float()[:, None]
        vectors = nn.functional.embedding(own.slots, self.vectors, MISSING_SLOT)

        of_user = self.of_user(torch.cat([context.tanh(), own.totals.log1p() / 2 - 1], -1))
        log_shares = (self.popularity if self.training else self.popularity + self.trend)[own.slots]
        popularity = (log_shares[:, None] - self._mean_log_share) * is_known
        features = torch.cat([(own.counts * 10).log1p(), popularity], 1).transpose(1, 2)
        hidden = (self.of_counts(features) + of_user[:, None]).relu()
        terms = (self.from_hidden(hidden) + self.from_counts(features)).transpose(1, 2)

        newest = self._pool(own.counts[:, _COUNTS - 1 : _COUNTS] * is_known, vectors)
        queries = self.queries(newest).view(-1, 1 + _HEADS, self.width) * self._match_gain
        terms = terms * _COUNT_GAIN + queries @ vectors.transpose(1, 2)
        attention = (terms[:, 1:] + (1 - is_known) * _EXCLUDED).softmax(-1)
        pooled = self._pool(attention * is_known, vectors)

        mixed = self.mix(torch.cat([newest, pooled, of_user.tanh()], -1))
        user = self.norm(mixed + pooled.view(-1, _HEADS, self.width).mean(1))
        earlier = None
        if self.attention and self.training:
            earlier = self._predict_earlier_events(self.attention, events)
        elif self.attention:
            _, newest_vectors = self._read_items(self.attention, events)
            attended, _ = self.attention(_unit_variance(newest_vectors), events, positions=0)
            user = user + (attended[:, 0] - user) * self.attention.weight
        user = self.dropout(user).float() * self._match_gain

        is_known = is_known[:, 0]
        repeats = (terms[:, 0] * is_known).float()
        counted = torch.zeros_like(repeats)
        if self.rules:
            counted = self.rules.of_own_items(own.rule_counts * is_known, log_shares)
        recency = own.counts[:, _RECENCY] * is_known
        own_terms = _OwnTerms(own.slots, vectors, repeats, counted, recency)
        return ItemScores(self, user, own_terms, earlier)

    def _read_items(self, attention: ItemAttention, events: EventInputs) -> tuple[Tensor, Tensor]:
        """Returns the slots and vectors of the newest events. An unknown item has zeros."""
        slots = events.categories[:, -attention.length :, self._column]
        vectors = nn.functional.embedding(slots, self.vectors, MISSING_SLOT)
        return slots, vectors * (self.popularity[slots] > _EXCLUDED)[..., None]

    def _predict_earlier_events(self, attention: ItemAttention, events: EventInputs) -> "_Earlier":
        """One causal pass predicts the newer half of an example's events.

        That gives so many labels that a few of the batch's examples are enough.
        """
        count = max(len(events.mask) // _EXAMPLES_PER_PASS, _MIN_PASSES)
        events, positions = EventInputs(*(part[:count] for part in events)), attention.length // 2
        slots, vectors = self._read_items(attention, events)
        users, has_past = attention(_unit_variance(vectors), events, positions)
        users = self.dropout(users[:, :-1]).float() * self._match_gain
        slots, vectors = slots[:, -positions:], vectors[:, -positions:]
        weights = has_past[:, :-1] * (self.popularity[slots] > _EXCLUDED)
        return _Earlier(users, slots, vectors, weights)

    def _count_own_items(self, events: EventInputs) -> "_OwnItems":
        ages = events.ages
        steps = run_numbers(ages).float()
        steps_ago = steps[:, -1:] - steps
        exponents = [ages[:, None] * self.time_rates, steps_ago[:, None] * self.step_rates]
        # Without the limit, old events give denormal numbers, with which a processor is very slow.
        decayed = torch.cat(exponents, 1).clamp(min=-20).exp() * events.mask[:, None]
        learned = self.of_events(events.numbers[..., : len(self._number_names)]).transpose(1, 2)
        weighted = (learned * _COUNT_GAIN).sigmoid() * decayed[:, 1 : 1 + _WEIGHTED_COUNTS]
        slots, groups = _group_by_item(events.categories[..., self._column])
        counts = [_sum_by_group(part, groups, slots.shape[1]) for part in (decayed, weighted)]
        totals = torch.cat([decayed.sum(2), steps[:, -1:]], 1)
        # Ages count from the newest event, so that a user who has long been away keeps an order.
        rate = self.rules.decay_rate if self.rules else 0
        of_rule = ((ages[:, -1:] - ages) * rate).clamp(-20, 0).exp() * events.mask
        rule_counts = _sum_by_group(of_rule[:, None], groups, slots.shape[1])[:, 0]
        return _OwnItems(slots, torch.cat(counts, 1), totals, rule_counts)

    def _pool(self, weights: Tensor, vectors: Tensor) -> Tensor:
        """Returns each head's weighted sum of the vectors, scaled to unit variance."""
        return self.dropout(_unit_variance(weights @ vectors)).flatten(1)


def _unit_variance(vectors: Tensor) -> Tensor:
    return vectors * (vectors.square().mean(-1, keepdim=True) + 1e-6).rsqrt()


def _vector_width(items: int, has_spans: bool) -> int:
    """A sequence's next item depends most on the match. A large table must fit in an ONNX file."""
    if items >= 250_000:
        return 32
    return 64 if has_spans or items >= 50_000 else 128


class _OwnItems(NamedTuple):
    """Holds each example's distinct items, and padding."""

    slots: Tensor  # [batch, items]
    counts: Tensor  # [batch, counts, items]: the decayed counts, and then the weighted ones
    totals: Tensor  # [batch, counts + 1]: the decayed counts of all events, and the steps
    rule_counts: Tensor  # [batch, items]: decayed as the rule of buying again does it


class _OwnTerms(NamedTuple):
    """Each tensor is [batch, items], or has a further axis."""

    slots: Tensor
    vectors: Tensor
    learned: Tensor  # the term for a repeat
    counted: Tensor  # the one from which training starts
    recency: Tensor


class _Earlier(NamedTuple):
    """Holds the newest events as further labels. Each tensor is [passes, positions, ...]."""

    users: Tensor  # the user's vector just before the event
    slots: Tensor
    vectors: Tensor
    weights: Tensor  # 0 for an event that cannot be predicted


def _group_by_item(slots: Tensor) -> tuple[Tensor, Tensor]:
    """Returns each row's distinct slots, and each event's index into them or beyond them.

    Of too many, the newest and most frequent are kept. Only whole numbers that never tie decide
    that, so that every runtime keeps the same.
    """
    length = slots.shape[1]
    keys = slots * length + torch.arange(length, device=slots.device)
    order = keys.sort(dim=1, descending=True).indices
    sorted_slots, zeros = slots.gather(1, order), torch.zeros_like(slots)
    runs = run_numbers(sorted_slots)
    distinct = (zeros + MISSING_SLOT).scatter(1, runs, sorted_slots)
    groups = zeros.scatter(1, order, runs)
    if length <= _MAX_OWN_ITEMS:
        return distinct, groups
    is_newest = torch.cat([zeros[:, :1] + 1, runs[:, 1:] - runs[:, :-1]], 1)
    newest = zeros.scatter_add(1, runs, order * is_newest)
    counts = zeros.scatter_add(1, runs, zeros + 1)
    priority = (newest * 8 + counts * length) * length + newest
    kept = priority.topk(_MAX_OWN_ITEMS).indices
    ranks = torch.arange(_MAX_OWN_ITEMS, device=slots.device).expand_as(kept)
    places = (zeros + _MAX_OWN_ITEMS).scatter(1, kept, ranks)
    return distinct.gather(1, kept), places.gather(1, groups)


def _sum_by_group(weights: Tensor, groups: Tensor, count: int) -> Tensor:
    """Sums [batch, kinds, events] into [batch, kinds, count], without the groups beyond."""
    sums = torch.zeros_like(weights[..., : count + 1])
    return sums.scatter_add(2, groups[:, None].expand_as(weights), weights)[..., :count]


def _zero_linear(inputs: int, outputs: int, bias: bool) -> nn.Linear:
    layer = nn.Linear(inputs, outputs, bias)
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


class ItemScores:
    """Stands for the tensor [batch, slots] of logits, which is computed only as far as needed."""

    def __init__(
        self, ranker: ItemRanker, user: Tensor, own: _OwnTerms, earlier: _Earlier | None
    ) -> None:
        self._ranker = ranker
        self.user = user
        self._own = own
        self._earlier = earlier

    def dim(self) -> int:
        return 2

    def float(self) -> Self:
        return self

    @cached_property
    def logits(self) -> Tensor:
        ranker, own, rules = self._ranker, self._own, self._ranker.rules
        popularity, user = ranker.popularity + ranker.trend, self.user
        slots, terms = own.slots, own.learned
        if rules:
            terms = terms * rules.learned_weight + own.counted
            if rules.has_followers:
                followers, of_followers = rules.of_followers(own.slots, own.recency)
                slots, terms = torch.cat([slots, followers], 1), torch.cat([terms, of_followers], 1)
            popularity, terms = popularity * rules.sharpness, terms * rules.sharpness
            user = user * (rules.learned_weight * rules.sharpness)
        return torch.addmm(popularity, user, ranker.vectors.t()).scatter_add_(1, slots, terms)

    def cross_entropy(self, labels: Tensor) -> Tensor:
        """Returns the mean over each example's items. `labels` has their slots, and then zeros."""
        ranker = self._ranker
        if not ranker.training:
            return _mean(-self.logits.log_softmax(-1).gather(1, labels), labels > 0)
        losses = self._sampled_cross_entropy(_some_of(labels, _SAMPLED_LABELS))
        return losses + ranker.penalty * ranker.vectors.square().sum()

    def _sampled_cross_entropy(self, labels: Tensor) -> Tensor:
        """The softmax's sum is exact over the user's own items and the labels.

        For the rest, one drawn item stands for each stratum. In a small catalogue every item is a
        stratum of its own, and so the whole sum is exact.
        """
        ranker, user, own = self._ranker, self.user, self._own.slots
        repeats = self._own.learned + self._own.counted
        sizes = ranker.edges.diff()
        drawn = ranker.edges[:-1] + torch.randint_like(sizes, 1 << 30) % sizes
        # One look-up serves both, because each gives a gradient of the whole table's size.
        vectors = nn.functional.embedding(torch.cat([drawn, labels.flatten()]), ranker.vectors)
        drawn_vectors, label_vectors = vectors.split([len(drawn), labels.numel()])

        def logits_of_drawn(users: Tensor, exact: Tensor) -> Tensor:
            logits = torch.addmm(ranker.popularity[drawn] + sizes.log(), users, drawn_vectors.t())
            strata = (torch.bucketize(exact, ranker.edges, right=True) - 1).clamp(min=0)
            return logits.scatter_add_(1, strata, (drawn[strata] == exact) * _EXCLUDED)

        of_drawn = logits_of_drawn(user, torch.cat([own, labels], 1))
        of_own = ranker.popularity[own] + _match(user, self._own.vectors) + repeats
        of_labels = ranker.popularity[labels] + _match(user, label_vectors.view(*labels.shape, -1))
        is_repeat = (labels[..., None] == own[:, None]).float()
        of_new_labels = of_labels + is_repeat.sum(-1) * _EXCLUDED
        of_labels = of_labels + _match(repeats, is_repeat)

        log_sum = torch.cat([of_drawn, of_own, of_new_labels], 1).logsumexp(1, keepdim=True)
        losses = _mean(log_sum - of_labels, labels > 0)
        if not (earlier := self._earlier):
            return losses

        of_drawn = logits_of_drawn(earlier.users.flatten(0, 1), earlier.slots.reshape(-1, 1))
        of_events = ranker.popularity[earlier.slots] + (earlier.users * earlier.vectors).sum(-1)
        log_sums = of_drawn.logsumexp(1).view_as(of_events).logaddexp(of_events)
        # Each event counts the same, however many its example has.
        weights = earlier.weights / earlier.weights.sum().clamp(min=1) * len(labels)
        of_earlier = ((log_sums - of_events) * weights).sum(1, keepdim=True)
        return (losses + nn.functional.pad(of_earlier, (0, 0, 0, len(labels) - len(weights)))) / 2


def _match(vector: Tensor, others: Tensor) -> Tensor:
    """Multiplies each example's vector with each of its others."""
    return (vector[:, None] @ others.transpose(1, 2))[:, 0]


def _strata(items: int, count: int) -> np.ndarray:
    """Returns the edges of at most `count` ranges, which widen towards the rare items."""
    if items <= count:
        return np.arange(items + 1)
    ranks = np.arange(count + 1)
    return ranks + np.round((items - count) * (ranks / count) ** 3).astype(np.int64)


def _some_of(labels: Tensor, limit: int) -> Tensor:
    """Returns a random run of at most `limit` of each row's labels, and then zeros."""
    if labels.shape[1] <= limit:
        return labels
    sizes = (labels > 0).sum(1, keepdim=True)
    positions = torch.arange(limit, device=labels.device)
    run = (positions + torch.randint_like(sizes, 1 << 30)) % sizes.clamp(min=1)
    return labels.gather(1, run) * (positions < sizes)


def _mean(values: Tensor, mask: Tensor) -> Tensor:
    return (values * mask).sum(1, keepdim=True) / mask.sum(1, keepdim=True).clamp(min=1)

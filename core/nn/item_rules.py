"""The terms of an item's logit that are counted and not learned: buying again, and followers."""

import numpy as np
import torch
from torch import Tensor, nn

from ..tasks.item_rules import CountedRules
from .networks.interface import FIRST_SLOT, MISSING_SLOT

#: Of the items that a user has had equally often, the popular ones come again a little sooner.
_POWER_OF_POPULARITY = 0.3
_SMALL_SHARE = 3e-3  # a follower with this share has its probability doubled, at a weight of 1


class RuleTerms(nn.Module):
    """Training starts from buying again. Followers are added only to predict.

    They were counted in the training labels, so in training they would give those labels away.
    """

    followers: Tensor  # [slots, followers]; the last row is empty, and serves all later slots
    follower_shares: Tensor
    #: Validation users choose these three after training: the weights of the learned terms and of
    #: the followers, and the factor of the whole logit that keeps the probabilities calibrated.
    learned_weight: Tensor
    follower_weight: Tensor
    sharpness: Tensor

    def __init__(self, rules: CountedRules, mean_log_share: float) -> None:
        super().__init__()
        self._mean_log_share = mean_log_share
        self.decay_rate = rules.decay_rate
        self._repeat_odds = rules.repeat_share / (1 - rules.repeat_share)
        self.has_followers = any(rules.followers)
        shape = FIRST_SLOT + len(rules.followers) + 1, max(map(len, rules.followers), default=0)
        followers, shares = np.full(shape, MISSING_SLOT), np.zeros(shape, np.float32)
        for slot, positions in enumerate(rules.followers, FIRST_SLOT):
            followers[slot, : len(positions)] = np.add(positions, FIRST_SLOT)
            shares[slot, : len(positions)] = rules.follower_shares[slot - FIRST_SLOT]
        self._follower_slots = int(followers.max(initial=MISSING_SLOT)) + 1
        self.register_buffer("followers", torch.from_numpy(followers).int(), persistent=False)
        self.register_buffer("follower_shares", torch.from_numpy(shares), persistent=False)
        for name, value in {"learned_weight": 1, "follower_weight": 0, "sharpness": 1}.items():
            self.register_buffer(name, torch.tensor(float(value)))

    def of_own_items(self, counts: Tensor, log_shares: Tensor) -> Tensor:
        """Returns what turns popularity into its mixture with the user's own decayed counts."""
        own_shares = counts / counts.sum(1, keepdim=True).clamp(min=1e-30)
        log_factors = (log_shares - self._mean_log_share) * _POWER_OF_POPULARITY - log_shares
        return (self._repeat_odds * own_shares * log_factors.clamp(max=30).exp()).log1p()

    def of_followers(self, own: Tensor, recency: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the slots of the own items' followers, and terms that add up for equal slots."""
        rows = own.clamp(max=len(self.followers) - 1)
        weights = recency / recency.sum(1, keepdim=True).clamp(min=1e-30)
        slots = nn.functional.embedding(rows, self.followers).flatten(1).long()
        shares = nn.functional.embedding(rows, self.follower_shares) * weights[..., None]
        shares = shares.flatten(1)
        totals = shares.new_zeros(shares.shape[0], self._follower_slots)
        totals = totals.scatter_add(1, slots, shares).gather(1, slots)
        terms = (totals / _SMALL_SHARE).log1p() * shares / totals.clamp(min=1e-30)
        return slots, terms * self.follower_weight

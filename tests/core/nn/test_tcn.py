"""The TCN's shortcut to its last step."""

import pytest
import torch

from userfold.core.nn.networks.sequence import TcnEncoder


@pytest.mark.parametrize("length", [1, 2, 3, 10, 24, 30, 100])
@pytest.mark.parametrize("layers", [1, 5])
def test_the_last_step_alone_equals_that_of_all_steps(length, layers):
    torch.manual_seed(0)
    encoder = TcnEncoder(3, [4] * layers, length)
    mask = torch.ones(length, length).triu()[..., None]  # every amount of padding
    steps = torch.randn(length, length, 3) * mask
    torch.testing.assert_close(encoder.last_step(steps, mask), encoder(steps, mask)[:, -1])

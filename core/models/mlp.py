from itertools import pairwise

from torch import Tensor, nn

from .embedding import Embed
from .interface import Inputs, Shape


class Mlp(nn.Module):
    def __init__(self, shape: Shape, hidden: list[int], dropout: float) -> None:
        super().__init__()
        self.embed = Embed(shape)
        widths = [self.embed.width, *hidden]
        self.layers = nn.Sequential()
        for before, after in pairwise(widths):
            self.layers.extend([nn.Linear(before, after), nn.ReLU(), nn.Dropout(dropout)])
        self.head = nn.Linear(widths[-1], shape.outputs)

    def forward(self, inputs: Inputs) -> Tensor:
        return self.head(self.layers(self.embed(inputs)))

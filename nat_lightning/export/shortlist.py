"""The int8 readout, whose middle layers choose among the first layer's candidates."""

from collections.abc import Callable

from torch import Tensor

from nat_lightning.export.kernels import Int8Linear
from nat_lightning.inference.graphs import Readout
from nat_lightning.networks.base import Network


class ShortlistReadout(Readout):
    """The first layer's best few tokens at every position, pooled over the sentence, are all
    that the layers between it and the last can feed upward. The last sees every token.
    """

    def __init__(self, network: Network, per_position: int) -> None:
        super().__init__(network)
        self.network, self.per_position = network, per_position
        content = network.table[self.first :]
        self.content = Int8Linear(content, None)

    def guesser(self) -> Callable[[Tensor], Tensor]:
        shortlist: list[Tensor] = []  # ids [batch, candidates] and their embeddings

        def guess(states: Tensor) -> Tensor:
            if shortlist:
                ids, embedded = shortlist
                return ids.gather(1, (states @ embedded.mT).argmax(-1))
            best: Tensor = self.content(states).topk(self.per_position).indices + self.first
            shortlist.extend([best.flatten(1), self.network.embedding(best.flatten(1))])
            return best[..., 0]

        return guess

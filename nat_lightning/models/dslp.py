"""DSLP (Huang, Zhou, Zaïane, Mou and Li 2022): deep supervision with layer-wise prediction.

Its loss is the mean over the layers, which is `layer_wise_loss` in layerglat.py.
"""

from collections.abc import Iterator

from torch import Tensor, nn

from nat_lightning.data.batch import is_content
from nat_lightning.layers.architecture import Architecture
from nat_lightning.layers.feedback import Feed, Fusion
from nat_lightning.layers.network import Memory, Network
from nat_lightning.text.vocabulary import MASK, PAD


class DslpFeedback(nn.ModuleDict):
    """DSLP's decoder loop, and the fusion W_d that it has between layers.

        h_1 = Layer_1(√d·E[z] + P)
        h_d = Layer_d(W_d·[h_(d-1) ; E[argmax(h_(d-1)·Eᵀ)]])

    Unlike in LayerGLAT, revealed tokens enter once, at the bottom. With `feedback=none` there is
    no fusion, and the loop is a plain stack: h_d = Layer_d(h_(d-1)).
    """

    def __init__(self, config: Architecture) -> None:
        upper_layers = range(1, config.decoder_layers) if config.feedback != "none" else ()
        super().__init__({str(d): Fusion(config, bias=False) for d in upper_layers})

    def fed_back(self, tokens: Tensor) -> Tensor:
        """Choose the positions that are fed a prediction: all content, even if it was revealed."""
        return (tokens == MASK) | is_content(tokens)

    def layer_states(
        self, network: Network, memory: Memory, tokens: Tensor, depth: int, feed: Feed
    ) -> Iterator[Tensor]:
        """Yield h_1 to h_depth. `feed` turns a layer's output into tokens."""
        visible = (tokens != PAD)[:, None, None]
        states = network.positions(network.embed_with_copy(memory, tokens))
        for index in range(depth):
            if str(index) in self:
                states = self[str(index)](states, feed(network.norm(states)), network.embedding)
            states = network.layers[index](states, visible, memory.projected[index], memory.visible)
            yield states

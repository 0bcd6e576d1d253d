"""LayerGLAT (Li, Jauregi Unanue and Piccardi 2024), in the order of the paper's Algorithm 1.

The decoder has D layers, and every one of them predicts the whole target. One update is:

    1. Glance. Draw a layer d, and decode an all-mask input up to that layer.
    2. Reveal. Show each gold token with probability λ1·λ2, where λ2 is the glance's error rate.
    3. Decode. Each layer is fed the predictions of the layer below, with the revealed tokens held.
    4. Score. The loss is the mean over all layers of the cross-entropy at the masked positions.

A low layer makes more errors than a high one, so training sees every share of revealed tokens, and
the model learns both to translate in one pass and to improve a draft. It decodes by mask-predict
(search/mask_predict.py), and any layer can be the exit.

`MaskedObjective` runs these steps, with `Glance` for the first two. The related models take some of
them: GLAT always glances from layer D and scores only that one, and DSLP scores every layer but
does not hold tokens. CTC and graph models run them over an alignment.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from nat_lightning.data.batch import is_content
from nat_lightning.layers.architecture import Architecture
from nat_lightning.layers.cross_entropy import smoothed_cross_entropy
from nat_lightning.layers.feedback import Feed, Fusion
from nat_lightning.layers.network import Memory, Network
from nat_lightning.layers.readout import put, take
from nat_lightning.text.vocabulary import MASK, PAD

# A layer's output states -> its summed loss, and its best tokens, [batch, length].
LayerLoss = Callable[[Tensor], tuple[Tensor, Tensor]]


# 1. Glance


def sample_glance_layer(layers: int, generator: torch.Generator) -> int:
    """Draw d ~ Uniform{1, ..., D}. The glance then skips the layers above d."""
    return int(torch.randint(1, layers + 1, (), generator=generator))


@contextmanager
def glancing(network: Network) -> Iterator[None]:
    """Run the network as a glance does: with neither gradients nor dropout."""
    was_training, device = network.training, network.device.type
    # A weight cast that autocast cached here would carry no gradient in the scored pass.
    uncached = torch.autocast(
        device, enabled=torch.is_autocast_enabled(device), cache_enabled=False
    )
    network.eval()
    try:
        with torch.no_grad(), uncached:
            yield
    finally:
        network.train(was_training)


# 2. Reveal


def wrong_share(predicted: Tensor, target: Tensor, counted: Tensor | None = None) -> Tensor:
    """λ2 = HammingDistance(target, predicted) / N for each sentence, [sentences, 1].

    The N positions are the `counted` ones, by default the target's content.
    """
    counted = is_content(target) if counted is None else counted
    wrong = (predicted != target) & counted
    return wrong.sum(1, keepdim=True) / counted.sum(1, keepdim=True).clamp(min=1)


def sample_revealed(target: Tensor, predicted: Tensor, glance_ratio: float) -> Tensor:
    """Choose each target token with probability λ = λ1·λ2, whether or not it was predicted."""
    chance = glance_ratio * wrong_share(predicted, target)
    return is_content(target) & (torch.rand(target.shape, device=target.device) < chance)


# 3. Decode


class LayerGlatFeedback(nn.ModuleDict):
    """LayerGLAT's decoder loop, and the fusion W_d, b_d that it has before every layer.

    For an input z of masks and revealed tokens, with embeddings E and positions P:

        h_0 = √d·E[z with all content masked] + P        t_0 = z
        h_d = Layer_d(W_d·[h_(d-1) ; E[t_(d-1)]] + b_d)
        t_d = argmax(h_d·Eᵀ) where z is a mask, and z elsewhere

    The paper feeds a layer only tokens. Like its authors' code, we fuse them with the states.
    `recipe=fast` gives the fusion a residual connection, so that weight decay cannot fade h.
    """

    def __init__(self, config: Architecture) -> None:
        super().__init__({str(d): Fusion(config, bias=True) for d in range(config.decoder_layers)})

    def fed_back(self, tokens: Tensor) -> Tensor:
        """Choose the positions that are fed a prediction: masks only. Revealed tokens are held."""
        return tokens == MASK

    def layer_states(
        self, network: Network, memory: Memory, tokens: Tensor, depth: int, feed: Feed
    ) -> Iterator[Tensor]:
        """Yield h_1 to h_depth. `feed` turns h_d into t_d."""
        visible = (tokens != PAD)[:, None, None]
        all_masks = tokens.masked_fill(is_content(tokens), MASK)
        states = network.positions(network.embed_with_copy(memory, all_masks))
        for index in range(depth):
            fed = feed(network.norm(states)) if index > 0 else tokens
            states = self[str(index)](states, fed, network.embedding)
            states = network.layers[index](states, visible, memory.projected[index], memory.visible)
            yield states


# 4. Score


def masked_cross_entropy(
    network: Network, target: Tensor, scored: Tensor, label_smoothing: float
) -> LayerLoss:
    """One layer's loss, L_d = -Σ log p_d(y_i) over the flat `scored` positions (Eqs. 4 and 5).

    The kernel finds the loss, its gradient and the argmax in one pass over the logits.
    """
    gold = take(target, scored)

    def layer_loss(states: Tensor) -> tuple[Tensor, Tensor]:
        loss, best = smoothed_cross_entropy(
            take(states, scored), network.output_weight, gold, label_smoothing
        )
        return loss, put(target, scored, best)

    return layer_loss


def layer_wise_loss(
    decode: Callable[[Feed], Tensor],
    layer_loss: LayerLoss,
    to_feed: Callable[[Tensor, Tensor], Tensor],
) -> Tensor:
    """The mean of L_1 to L_D, from one pass of `decode`.

    A lower layer is scored at the moment that the next needs its predictions, since the loss has
    then found them already. `to_feed(states, best)` gives t_d from them.
    """
    losses = []

    def feed(states: Tensor) -> Tensor:
        loss, best = layer_loss(states)
        losses.append(loss)
        return to_feed(states, best)

    last_loss, _ = layer_loss(decode(feed))
    return torch.stack([*losses, last_loss]).mean()

"""Removes heads by importance or by learned gates, and compares BLEU with random removal."""

import random
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from nat_lightning.analysis.heads import (
    Block,
    ByHead,
    each_head,
    gating,
    open_gates,
    without_closed_heads,
)
from nat_lightning.analysis.learned_gates import FineTuning
from nat_lightning.analysis.settings import PruningSettings
from nat_lightning.base.errors import warn
from nat_lightning.base.terminal import say
from nat_lightning.data.batch import Batch
from nat_lightning.evaluation.scorer import BleuScorer
from nat_lightning.inference.backends.pytorch import Model
from nat_lightning.inference.engine import Engine
from nat_lightning.layers.network import Network
from nat_lightning.objectives.losses import Objective, Step, update_loss
from nat_lightning.search.decoding import Decoding

_WARM_UP_SENTENCES = 32


@dataclass(frozen=True)
class Importance:
    """Measures how sensitive the loss on `batches` is to each head."""

    objective: Objective
    batches: list[Batch]
    normalise: bool  # whether each block's scores are scaled to unit length
    seed: int

    def __call__(self, network: Network, gates: ByHead) -> ByHead:
        """Returns each head's token mean of |⟨its output, the loss gradient⟩|, without dropout."""
        totals = {block: torch.zeros_like(row) for block, row in gates.items()}

        def watch(block: Block, outputs: Tensor) -> None:
            values = outputs.detach()

            def add(gradient: Tensor) -> None:
                totals[block] += (gradient * values).sum(-1).abs().sum((0, 1))

            if outputs.requires_grad:  # a glance has no gradient
                outputs.register_hook(add)

        tokens = sum(batch.content_tokens for batch in self.batches)
        sentences = sum(len(batch.target) for batch in self.batches)
        torch.manual_seed(self.seed)
        with gating(network.eval(), gates, watch):
            for index, batch in enumerate(self.batches):
                final_step = Step(1, 1, self.seed + index)
                losses = self.objective(network, batch.to(network.device), final_step)
                # Every head depends on the embeddings, and no other weight needs a gradient.
                torch.autograd.grad(
                    update_loss(losses, tokens, sentences), network.embedding.weight
                )
        if not self.normalise:
            return totals
        return {block: row / row.norm().clamp(min=1e-20) for block, row in totals.items()}


@dataclass(frozen=True)
class PruningStep:
    """One point of a pruning curve: the pruned network and the gates that produced it."""

    network: Network
    gates: ByHead
    controls: list[Network]  # with as many heads removed at random
    penalty: float | None = None


def close_heads(gates: ByHead, order: list[tuple[Block, int]], count: int) -> ByHead:
    """Returns a copy of `gates` with heads closed in `order`, until `count` are closed.

    A block's last open head is closed only when no other head is left.
    """
    gates = {block: row.clone() for block, row in gates.items()}
    for spared in (1, 0):
        for block, head in order:
            if closed_count(gates) < count and gates[block].count_nonzero() > spared:
                gates[block][head] = 0
    return gates


def closed_count(gates: ByHead) -> int:
    """Counts the heads whose gate is zero."""
    return sum(int((row == 0).sum()) for row in gates.values())


def _at_random(network: Network, heads: ByHead, count: int, seeds: range) -> list[Network]:
    """Returns, for each seed, the network with `count` random heads removed."""
    orders = (random.Random(s).sample(each_head(heads), len(each_head(heads))) for s in seeds)
    return [without_closed_heads(network, close_heads(heads, order, count)) for order in orders]


def by_importance(
    network: Network, importance: Importance, settings: PruningSettings
) -> Iterator[PruningStep]:
    """Removes the least important heads in rounds, without retraining (Michel et al. 2019).

    Importance is estimated again in each round.
    """
    heads = gates = open_gates(network, settings.kinds)
    total, seeds = len(each_head(heads)), settings.random_seeds(importance.seed)
    shares = [settings.step * k for k in range(1, int(1 / settings.step) + 2)] + [settings.share]
    for count in sorted({min(round(share * total), total - len(heads)) for share in shares} - {0}):
        scores = importance(network, gates)
        order = sorted(each_head(heads), key=lambda each: float(scores[each[0]][each[1]]))
        gates = close_heads(gates, order, count)
        controls = _at_random(network, heads, count, seeds)
        yield PruningStep(without_closed_heads(network, gates), gates, controls)


def by_learned_gates(
    network: Network, fine_tune: FineTuning, settings: PruningSettings
) -> Iterator[PruningStep]:
    """Fine-tunes L0 gates once for each penalty (Voita et al. 2019).

    The random controls are fine-tuned for the same number of updates.
    """
    heads, seeds = open_gates(network, settings.kinds), settings.random_seeds(fine_tune.seed)
    for penalty in sorted(settings.penalties):
        tuned, gates = fine_tune(network, heads, penalty)
        controls = _at_random(network, heads, closed_count(gates), seeds)
        controls = [fine_tune(each, {}, 0)[0] for each in controls]
        yield PruningStep(without_closed_heads(tuned, gates), gates, controls, penalty)


def pruning_curve(
    model: Model,
    scorer: BleuScorer,
    decoding: Decoding,
    unpruned: Network,
    steps: Iterator[PruningStep],
    settings: PruningSettings,
) -> tuple[dict[str, Any], Network]:
    """Scores every step, and returns the curve and the network nearest to `settings.share`."""

    def scored(network: Network) -> dict[str, Any]:
        running = scorer.reading(Engine(replace(model, network=network)))
        list(running.translate(scorer.held_out.sources[:_WARM_UP_SENTENCES], decoding))
        started = time.perf_counter()
        outputs = [each.text for each in running.translate(scorer.held_out.sources, decoding)]
        seconds, bleu = time.perf_counter() - started, scorer.bleu(outputs)
        return {
            "bleu": bleu.score,
            "bleu_interval": bleu.interval,
            "parameters": network.parameter_count(network.depth),
            "sentences_per_second": len(outputs) / seconds,
        }

    total = len(each_head(open_gates(model.network, settings.kinds)))
    whole = scored(unpruned)
    points = [{"removed": 0, **whole, "random_bleu": [], "penalty": None, "closed": []}]
    saved, saved_count = None, 0
    for step in steps:
        count, figures = closed_count(step.gates), scored(step.network)
        gone = (each for each in each_head(step.gates) if not step.gates[each[0]][each[1]])
        closed = [f"{block.attention}.{block.layer}.{head + 1}" for block, head in gone]
        controls = [scored(each)["bleu"] for each in step.controls]
        about = {"random_bleu": controls, "penalty": step.penalty, "closed": closed}
        points.append({"removed": count, **figures, **about})
        say(f"Without {count} of {total} heads: BLEU {figures['bleu']:.2f}")
        wanted = settings.share * total
        if saved is None or abs(count - wanted) < abs(saved_count - wanted):
            saved, saved_count = step.network, count
    if not saved_count:
        warn("The saved model lacks no head. With l0, raise pruning.penalties or pruning.updates.")
    curve = {
        "method": settings.method,
        "attention": list(settings.attention),
        "heads": total,
        "split": settings.split,
        "signature": scorer.bleu(scorer.held_out.references).signature,
        "saved": saved_count,
        "curve": points,
    }
    return curve, saved or model.network

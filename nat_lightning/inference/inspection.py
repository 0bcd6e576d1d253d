"""One-pass translations from every decoder layer, for layer-wise BLEU."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import torch

from nat_lightning.data.batch import masked_targets, pad_sentences
from nat_lightning.inference.backends.pytorch import Engine
from nat_lightning.inference.devices import autocast
from nat_lightning.models.nonautoregressive import NonAutoregressiveNetwork
from nat_lightning.search.length_beam import candidate_lengths


def first_pass_by_layer(engine: Engine, lines: Sequence[str]) -> list[list[str]]:
    """Translate each line in one pass, from every exit layer of a parallel model.

    One forward pass gives them all, since a layer's output does not depend on those above.
    """
    network, sources = cast(NonAutoregressiveNetwork, engine.model.module), engine.encode(lines)
    decoding = replace(engine.model.card.decoding, iterations=1, length_beam=1)
    outputs: list[list[str]] = [[] for _ in lines]
    limit, ordinary_case = engine.model.source_limit, engine.model.tokenizer.ordinary_case
    lengths = {
        index: len(ids)
        for index, (line, ids) in enumerate(zip(lines, sources, strict=True))
        if 0 < len(ids) <= limit and ordinary_case(line) == line
    }
    for batch in engine.batches(lengths):
        with torch.inference_mode(), autocast(engine.device, engine.precision):
            memory = network.encode(pad_sentences([sources[i] for i in batch]).to(engine.device))
            masks = masked_targets(candidate_lengths(network, memory, decoding))
            for states in network.layer_states(memory, masks):
                filled, _ = network.read_layer(network.norm(states), masks, memory, decoding)
                rows = network.written(filled, decoding).tolist()
                for index, row in zip(batch, rows, strict=True):
                    outputs[index].append(engine.text_of(row))
    # Blank, over-long and capitalised lines are translated as usual, once for each layer.
    others = [index for index, output in enumerate(outputs) if not output]
    for layer in range(1, network.depth + 1):
        translations = engine.translate([lines[i] for i in others], replace(decoding, layers=layer))
        for index, translation in zip(others, translations, strict=True):
            outputs[index].append(translation.text)
    return outputs

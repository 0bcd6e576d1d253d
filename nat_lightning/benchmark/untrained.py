"""Builds untrained models for timing.

An untrained model has no natural stopping point, so we make its output as long as its input.
"""

from dataclasses import replace

import torch

from nat_lightning.inference.model import Model
from nat_lightning.layers.architecture import Architecture
from nat_lightning.models.families import build_network
from nat_lightning.runtime.folder import ModelCard
from nat_lightning.text.tokenizer import Tokenizer
from nat_lightning.text.vocabulary import FIRST_CONTENT_ID


@torch.no_grad()
def untrained_model(architecture: Architecture, tokenizer: Tokenizer, card: ModelCard) -> Model:
    """Build a model with seeded random weights that writes as many tokens as it reads."""
    torch.manual_seed(0)
    network = build_network(replace(architecture, vocab_size=len(tokenizer))).eval()
    network.initialise()
    network.embedding.weight[:FIRST_CONTENT_ID] = 0  # so that eos never comes by chance
    network.keep_source_length()
    return Model(network, tokenizer, card)

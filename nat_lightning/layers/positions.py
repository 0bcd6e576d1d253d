"""Learned or fixed positions, and the soft copy that carries source states to target positions."""

import math

import torch
from torch import Tensor, nn

from nat_lightning.layers.architecture import Architecture
from nat_lightning.layers.dropout import Dropout

_COPY_TEMPERATURE = 0.3
FAIRSEQ_FIRST_POSITION = 2  # fairseq numbers positions from one past its padding id

# A first position. As a tensor it can change between replays of one CUDA graph.
Start = int | Tensor


def rows_from(table: Tensor, start: Start, count: int) -> Tensor:
    """Take `count` rows of `table` from `start`, which is a tensor in a compiled graph."""
    if isinstance(start, Tensor):
        return table[start + torch.arange(count, device=table.device)]
    return table.narrow(0, start, count)


class FixedTable(nn.Module):
    """Positions that are not trained: all the sines and then all the cosines, or else zeros."""

    weight: Tensor

    def __init__(self, config: Architecture) -> None:
        super().__init__()
        table, half = torch.zeros(config.max_positions, config.width), config.width // 2
        if config.positions == "sinusoidal":
            frequencies = (torch.arange(half) * (-math.log(10_000) / (half - 1))).exp()
            angles = torch.outer(torch.arange(len(table)) + FAIRSEQ_FIRST_POSITION, frequencies)
            table[:, :half], table[:, half : 2 * half] = angles.sin(), angles.cos()
        self.register_buffer("weight", table, persistent=False)


class Positions(nn.Module):
    """Turns embeddings into a stack's input: Dropout(embedded + P), or W·[embedded ; P] + b."""

    def __init__(self, config: Architecture) -> None:
        super().__init__()
        is_learned = config.positions == "learned"
        self.table = (
            nn.Embedding(config.max_positions, config.width) if is_learned else FixedTable(config)
        )
        self.norm = nn.LayerNorm(config.width) if config.embedding_norm else None
        self.fusion = nn.Linear(2 * config.width, config.width) if config.fused_positions else None
        self.is_residual = config.residual_fusion
        self.dropout = Dropout(config.dropout)

    @torch.no_grad()
    def start_as_sum(self) -> None:
        """Make the fusion start by adding its two inputs, as a residual one always does."""
        if self.fusion is not None and not self.is_residual:
            self.fusion.weight += torch.eye(self.fusion.out_features).repeat(1, 2)

    def forward(self, embedded: Tensor, start: Start = 0) -> Tensor:
        positions = rows_from(self.table.weight, start, embedded.size(1))
        if self.fusion is None:
            states = embedded + positions
        else:
            states = self.fusion(torch.cat([embedded, positions.expand_as(embedded)], -1))
            states = states + embedded + positions if self.is_residual else states
        if self.norm is not None:
            states = self.norm(states)
        if states.is_cpu and torch.is_autocast_enabled("cpu"):
            # A half-precision residual stream saves two casts around every sublayer.
            states = states.to(torch.get_autocast_dtype("cpu"))
        output: Tensor = self.dropout(states)
        return output


def soft_copy(source_states: Tensor, source_present: Tensor, target_present: Tensor) -> Tensor:
    """Average, for each target position, the source states near its length-scaled position.

    Consecutive target rows may share a source row.
    """
    sentences, source_length, width = source_states.shape
    rows, length = target_present.shape
    device = source_states.device
    target_end = target_present.sum(1).view(sentences, -1, 1) - 1
    source_end = source_present.sum(1).view(sentences, 1, 1) - 1
    centres = (torch.arange(length, device=device) * source_end / target_end).view(sentences, -1, 1)
    distances = (centres - torch.arange(source_length, device=device)).abs()
    # Far weights would be denormal numbers, which the CPU multiplies very slowly.
    scores = (-distances / _COPY_TEMPERATURE).clamp(min=-30)
    weights = scores.masked_fill(~source_present[:, None], -torch.inf).softmax(-1)
    return (weights.to(source_states.dtype) @ source_states).view(rows, length, width)

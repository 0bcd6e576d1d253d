"""The decoder's length: an offset from the source's, or a multiple. Both count bos and eos."""

import torch
from torch import Tensor, nn

from nat_lightning.layers.architecture import Architecture

LENGTH_CLASSES = 256
_ZERO_OFFSET = LENGTH_CLASSES // 2


class LengthHead(nn.Module):
    """Classifies the target's length from the mean of the encoder's states."""

    def __init__(self, width: int, is_absolute: bool = False) -> None:
        super().__init__()
        self.is_absolute = is_absolute
        self.classifier = nn.Linear(width, LENGTH_CLASSES, bias=False)

    def forward(self, source_states: Tensor, present: Tensor) -> Tensor:
        """Return logits [sentences, offsets from the source's length], never in half precision."""
        with torch.autocast(source_states.device.type, enabled=False):
            states = source_states.to(self.classifier.weight.dtype) * present[..., None]
            logits: Tensor = self.classifier(states.sum(1) / present.sum(1, keepdim=True))
        if not self.is_absolute:
            return logits
        offsets = torch.arange(LENGTH_CLASSES, device=logits.device)
        lengths = class_to_length(offsets, present.sum(1, keepdim=True))
        return logits.gather(1, lengths.clamp(0, LENGTH_CLASSES - 1)).masked_fill(lengths < 0, -1e4)

    @torch.no_grad()
    def keep_source_length(self, constant_channel: int) -> None:
        """Always predict the source's length, given a channel of the states that is positive."""
        self.classifier.weight.zero_()
        self.classifier.weight[_ZERO_OFFSET, constant_channel] = 1


def length_to_class(target_length: Tensor, source_length: Tensor) -> Tensor:
    """Return the length classifier's label: the target's offset from the source's length."""
    return (target_length - source_length + _ZERO_OFFSET).clamp(0, LENGTH_CLASSES - 1)


def upsampled_lengths(config: Architecture, source_length: Tensor) -> Tensor:
    """Return the number of frames or vertices for sources of these lengths."""
    return config.upsampled(source_length).clamp(max=config.max_positions)


def class_to_length(label: Tensor, source_length: Tensor) -> Tensor:
    """Return the target length that a label of the length classifier stands for."""
    return label - _ZERO_OFFSET + source_length

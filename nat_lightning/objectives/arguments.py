"""The settings that several objectives take, each declared once."""

from typing import Any

from nat_lightning.base.settings import setting


def reveal() -> Any:
    return setting(..., "The rule that picks the gold tokens which the decoder is shown.")


def glance() -> Any:
    return setting(None, "The glance that reveals positions of the best alignment, if any.")


def supervise() -> Any:
    return setting("last", "Whether the last decoder layer is scored, or all of them.")


def mixed_ratio() -> Any:
    return setting(0.0, "The share of positions fed gold tokens between layers.", ge=0, le=0.99)


def label_smoothing(default: float) -> Any:
    return setting(default, "Label smoothing of the token loss.", ge=0, le=1)


def length_weight() -> Any:
    return setting(0.1, "Weight of the length loss.", ge=0, le=1000)


def bigram_share() -> Any:
    return setting(0.0, "The last part of the run, which raises bigram overlap.", ge=0, le=1)

"""Diagnostics that run at each regular validation, and never change what is learned."""

from nat_lightning.training.callbacks.glance_probe import GlanceProbe
from nat_lightning.training.callbacks.layer_bleu import LayerBleu
from nat_lightning.training.callbacks.samples import Samples

__all__ = ["GlanceProbe", "LayerBleu", "Samples"]

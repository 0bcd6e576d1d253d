"""The parts for your own family, objective, search or metric. These names are kept stable."""

from nat_lightning.base.settings import setting, settings
from nat_lightning.data.batch import Batch, is_content
from nat_lightning.evaluation.metrics import register_metric
from nat_lightning.layers.architecture import Architecture
from nat_lightning.layers.blocks import DecoderLayer, EncoderLayer, Residual
from nat_lightning.layers.network import Memory
from nat_lightning.models.ctc import CtcNetwork
from nat_lightning.models.dag import DagNetwork
from nat_lightning.models.disco import DiscoNetwork
from nat_lightning.models.families import register_family
from nat_lightning.models.parallel import ParallelNetwork
from nat_lightning.models.transformer import AutoregressiveNetwork
from nat_lightning.objectives.ctc import CtcObjective
from nat_lightning.objectives.dag import DagObjective
from nat_lightning.objectives.losses import Step, Term
from nat_lightning.objectives.masked import MaskedObjective
from nat_lightning.search.decoding import LENGTH_BEAM_SETTINGS, Decoding
from nat_lightning.search.length_beam import Filled, search_lengths, without_repeats
from nat_lightning.search.protocols import (
    CtcDecoder,
    DagDecoder,
    DiscoDecoder,
    Hypotheses,
    IncrementalDecoder,
    ParallelDecoder,
)
from nat_lightning.search.registry import register_search
from nat_lightning.text.vocabulary import BLANK, FIRST_CONTENT_ID, MASK, PAD

__all__ = [
    "BLANK",
    "FIRST_CONTENT_ID",
    "LENGTH_BEAM_SETTINGS",
    "MASK",
    "PAD",
    "Architecture",
    "AutoregressiveNetwork",
    "Batch",
    "CtcDecoder",
    "CtcNetwork",
    "CtcObjective",
    "DagDecoder",
    "DagNetwork",
    "DagObjective",
    "DecoderLayer",
    "Decoding",
    "DiscoDecoder",
    "DiscoNetwork",
    "EncoderLayer",
    "Filled",
    "Hypotheses",
    "IncrementalDecoder",
    "MaskedObjective",
    "Memory",
    "ParallelDecoder",
    "ParallelNetwork",
    "Residual",
    "Step",
    "Term",
    "is_content",
    "register_family",
    "register_metric",
    "register_search",
    "search_lengths",
    "setting",
    "settings",
    "without_repeats",
]

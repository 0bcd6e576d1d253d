"""Decoding settings checked against what a model can do, and what it was trained for."""

from dataclasses import asdict, replace
from typing import Any

from nat_lightning.errors import UserError, warn
from nat_lightning.inference.model import Model
from nat_lightning.search.decoding import Decoding
from nat_lightning.search.families import SEARCHES


def resolve_decoding(model: Model, **requested: Any) -> Decoding:
    """The model's defaults with the `requested` settings that are not None."""
    card, depth = model.card, model.network.depth
    neutral = asdict(Decoding(layers=depth))
    if unknown := sorted(requested.keys() - neutral.keys()):
        raise UserError(f"{unknown[0]} is not a decoding setting. Use {', '.join(neutral)}.")
    given = {name: value for name, value in requested.items() if value is not None}
    decoding = replace(card.decoding, **{"layers": card.decoding.layers or depth, **given})
    assert decoding.layers is not None
    if decoding.layers > depth:
        raise UserError(
            f"Cannot exit at layer {decoding.layers}: this model has {depth} decoder layers."
        )
    if model.origin is not None and decoding.layers != depth:
        raise UserError(
            f"This export always exits at layer {depth}. "
            f"Make another with nat-export --layers {decoding.layers}."
        )
    search = SEARCHES[model.network.architecture.family]
    for name, value in asdict(decoding).items():
        if name not in search.settings and value != neutral[name]:
            raise UserError(
                f"The {card.name} model cannot honour {name}={value}: it {search.manner}."
            )
    return decoding


def checked_decoding(model: Model, reranker: Model | None, requested: dict[str, Any]) -> Decoding:
    """As `resolve_decoding`, with a warning for what is legal but known to do harm."""
    card, decoding = model.card, resolve_decoding(model, **requested)
    if decoding.iterations > 1 and not card.iterative:
        warn(
            f"This {card.name} model was trained for one pass. "
            f"iterations={decoding.iterations} is unlikely to help, and may do harm."
        )
    if decoding.layers != model.network.depth and not card.early_exit:
        warn(
            f"This {card.name} model was trained to translate from its last layer only. "
            f"layers={decoding.layers} is likely to make its translations worse."
        )
    if reranker is not None and decoding.length_beam == 1:
        warn("With length_beam=1 there is one candidate, so the reranker changes nothing.")
    return decoding

"""Decoding settings checked against what a model can do, and what it was trained for."""

from dataclasses import replace
from types import NoneType
from typing import Any
from weakref import WeakKeyDictionary

from nat_lightning.base.errors import UserError, warn
from nat_lightning.base.settings import unknown_key
from nat_lightning.inference.backend import Backend
from nat_lightning.search.decoding import Declaration, Decoding
from nat_lightning.search.registry import own_settings

_REMEMBERED = 256  # requests for each model
_resolved = WeakKeyDictionary[Backend, dict[str, Decoding]]()


def resolve_decoding(model: Backend, **requested: Any) -> Decoding:
    """Combine the model's defaults with the `requested` settings that are not None.

    A setting that the search would ignore is refused.
    """
    card, depth = model.card, model.depth
    neutral = Decoding(layers=depth).flat()
    given = {name: value for name, value in requested.items() if value is not None}
    search = requested_search(model, given)
    for name in requested.keys() - {*neutral, *search.keys}:
        if name not in own_settings():
            raise UserError(unknown_key(name, [*neutral, *own_settings()]))
    defaults = card.decoding.flat() | {"layers": card.decoding.layers or depth}
    if search.name != (card.decoding.search or model.searches.unnamed(card.decoding)):
        # The model's defaults were meant for another search.
        kept = {name: defaults[name] for name in (*search.reads, "layers")}
        defaults = kept | {**search.defaults}
    decoding = Decoding.of(defaults | given | {"search": None})
    if depth and decoding.layers not in model.exits:
        layer = decoding.layers or depth
        raise UserError(
            f"Cannot exit at layer {layer}: this model has {depth} decoder layers."
            if layer > depth
            else f"This export always exits at layer {depth}. "
            f"Make another with nat-export --layers {layer}."
        )
    for name, value in decoding.flat().items():
        if name not in search.keys and value != neutral.get(name):
            raise UserError(
                f"The {card.name} model cannot honour {name}={value}: its search, {search.name}, "
                f"takes only {', '.join(search.keys) or 'the defaults'}."
            )
    chosen = None if search.name == model.searches.unnamed(decoding) else search.name
    return replace(decoding, search=chosen, options=search.checked_options(decoding.options))


def requested_search(model: Backend, requested: dict[str, Any]) -> Declaration:
    """Return the search that these settings name or ask for, or else the model's own."""
    given = {name: value for name, value in requested.items() if value is not None}
    decoding = Decoding.of(model.card.decoding.flat() | given)
    if "search" not in given and model.searches.unnamed(decoding) != model.searches.searches[0]:
        decoding = replace(decoding, search=None)
    return model.declared_search(decoding)


def _remembered(model: Backend, requested: dict[str, Any]) -> Decoding:
    """Call `resolve_decoding` once for the same request. A short sentence would feel its cost."""
    if any(type(each) not in (bool, int, float, str, NoneType) for each in requested.values()):
        return resolve_decoding(model, **requested)
    key, known = repr(requested), _resolved.setdefault(model, {})
    if (decoding := known.get(key)) is None:
        if len(known) > _REMEMBERED:
            known.clear()
        decoding = known[key] = resolve_decoding(model, **requested)
    return decoding


def checked_decoding(model: Backend, reranker: object, requested: dict[str, Any]) -> Decoding:
    """Resolve the `requested` settings, and warn of any that are legal but known to do harm."""
    card, decoding = model.card, _remembered(model, requested)
    if decoding.iterations > 1 and not card.iterative:
        warn(
            f"This {card.name} model was trained for one pass. "
            f"iterations={decoding.iterations} is unlikely to help, and may do harm."
        )
    if decoding.layers != model.depth and not card.early_exit:
        warn(
            f"This {card.name} model was trained to translate from its last layer only. "
            f"layers={decoding.layers} is likely to make its translations worse."
        )
    if reranker is not None and decoding.length_beam == decoding.beam == 1:
        warn("There is one candidate, so the reranker changes nothing: see length_beam and path.")
    return decoding

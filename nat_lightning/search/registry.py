"""Searches by name, and the choice of one for a family and its settings. It needs no torch."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

from nat_lightning.base.errors import UserError, needing_full_install
from nat_lightning.base.plugins import Registry
from nat_lightning.base.settings import Setting, parse, settings_of, unknown_key
from nat_lightning.search.decoding import BUILT_IN, Declaration, Decoding

if TYPE_CHECKING:
    from nat_lightning.search.protocols import Hypotheses, SourceEncoder

Function = TypeVar("Function", bound="Callable[..., Hypotheses]")


@dataclass(frozen=True)
class Search(Declaration):
    """A search in PyTorch. Call it with a network, a padded batch of sources and a `Decoding`."""

    function: Callable[..., Hypotheses] = field(kw_only=True)

    def __call__(self, network: SourceEncoder, source: Any, decoding: Decoding) -> Hypotheses:
        own: list[Any] = [] if self.settings is None else [parse(self.settings, decoding.options)]
        found = self.function(network, source, decoding, *own)
        self._require_hypotheses(found, len(source))
        return found

    def _require_hypotheses(self, found: Any, sentences: int) -> None:
        tokens, scores, passes = (
            [*getattr(getattr(found, name, None), "shape", ())]
            for name in ("tokens", "scores", "passes")
        )
        if not (len(tokens) == 3 and tokens[:2] == scores and tokens[:1] == passes == [sentences]):
            raise UserError(
                f"The search {self.name} must return Hypotheses with tensors of tokens "
                f"[{sentences}, candidates, length], scores [{sentences}, candidates] and passes "
                f"[{sentences}]. It returned a {type(found).__name__} object with the shapes "
                f"{tokens}, {scores} and {passes}."
            )


SEARCHES: Registry[Search] = Registry("search", "nat_lightning.searches")


def register_search(
    name: str,
    *,
    decoder: type,
    reads: Sequence[str] = (),
    settings: type | None = None,
    defaults: Mapping[str, Any] | None = None,
    chosen_when: Callable[[Decoding], bool] | None = None,
) -> Callable[[Function], Function]:
    """Make a function `(network, source, decoding) -> Hypotheses` available as `decode.search`.

    It suits the families that answer the protocol `decoder`. `reads` names the shared settings
    that it honours. With a class of its own `settings`, it gets one as a fourth argument.
    `defaults` are its values for shared settings. A family that lists it uses it, unnamed, for the
    settings that `chosen_when` accepts.
    """
    return implements(
        Declaration(name, decoder.__name__, (*reads,), settings, defaults or {}, chosen_when)
    )


def implements(declared: Declaration) -> Callable[[Function], Function]:
    """Register a function as the search that is `declared`."""

    def register(function: Function) -> Function:
        name, shared = declared.name, settings_of(Decoding)
        if unknown := [key for key in declared.reads if key not in shared]:
            raise UserError(f"In the search {name}: {unknown_key(unknown[0], shared)}")
        if taken := [key for key in declared.own_settings if key in shared]:
            raise UserError(f"{taken[0]} is a shared setting. List it in the reads of {name}.")
        SEARCHES.add(name, Search(**vars(declared), function=function), function.__module__)
        return function

    return register


def declaration(name: str, provider: str | None = None) -> Declaration:
    """Return what the search of that name declares. Only a plug-in's has to be imported."""
    if name in BUILT_IN:
        return BUILT_IN[name]
    with needing_full_install(f"The search {name}"):
        return SEARCHES.get(name, provider)


def own_settings() -> dict[str, Setting]:
    """Return the settings that the installed searches add to the shared ones."""
    searches = map(declaration, SEARCHES.names())
    return {key: each for search in searches for key, each in search.own_settings.items()}


@dataclass(frozen=True)
class FamilySearches:
    """What a family says about its decoding. An export stores this, and so needs no class."""

    name: str
    decoder: str  # the name of the protocol that it answers
    searches: Sequence[str]  # the first is the default

    def chosen(self, decoding: Decoding, provider: str | None = None) -> Declaration:
        """Return the search that `decoding` names, or else the family's own for those settings."""
        search = declaration(decoding.search or self.unnamed(decoding), provider)
        if not self.suits(search):
            suitable = [name for name in SEARCHES.names() if self.suits(declaration(name))]
            raise UserError(
                f"The search {search.name} does not suit the {self.name} family. "
                f"Choose from: {', '.join(suitable)}."
            )
        return search

    def unnamed(self, decoding: Decoding) -> str:
        """Name the search that the settings ask for, as a threshold does, or else the first."""
        for search in map(declaration, self.searches[1:]):
            if search.chosen_when is not None and search.chosen_when(decoding):
                return search.name
        return self.searches[0]

    def suits(self, search: Declaration) -> bool:
        """Tell whether the family lists the search, or answers the protocol that it asks for."""
        return search.name in self.searches or search.decoder == self.decoder

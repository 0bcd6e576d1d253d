"""Model families by name. A stored model names its family, and never a path to import."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from typing import Any, TypeVar

from nat_lightning.base.errors import UserError
from nat_lightning.base.plugins import Registry
from nat_lightning.base.settings import Setting, parse, settings_of, unknown_key
from nat_lightning.layers.architecture import Architecture, NetworkSettings, SizeSettings
from nat_lightning.layers.network import Network
from nat_lightning.search.decoding import Decoding
from nat_lightning.search.registry import SEARCHES, FamilySearches, Search

Family = TypeVar("Family", bound=type[Network])

FAMILIES: Registry[type[Network]] = Registry("family", "nat_lightning.families")


def register_family(name: str) -> Callable[[Family], Family]:
    """Make a `Network` class available as `model.network.family`."""

    def register(family: Family) -> Family:
        FAMILIES.add(name, family, family.__module__)
        return family

    return register


def family_of(architecture: Architecture) -> type[Network]:
    """Find the class of the architecture's family. If a plug-in is missing, the error names it."""
    return FAMILIES.get(architecture.family, architecture.provider)


def own_settings(family: str) -> dict[str, Setting]:
    """Return the keys that a family adds under `model.network`."""
    return settings_of(FAMILIES.get(family).Settings)


def describe_network(
    size: Mapping[str, Any], network: Mapping[str, Any], dropout: float
) -> Architecture:
    """Check the `size` and `model.network` sections, and give their architecture.

    Its vocab_size is 0 until the data is prepared.
    """
    sizes = asdict(parse(SizeSettings, size))
    name = str(network.get("family", NetworkSettings.family))
    known = [*settings_of(NetworkSettings), *own_settings(name)]
    if unknown := [key for key in network if key not in known]:
        keys = [f"model.network.{key}" for key in known]
        raise UserError(unknown_key(f"model.network.{unknown[0]}", keys))
    return _checked(Architecture.uniform(dropout=dropout, **sizes, **network))


def build_network(architecture: Architecture) -> Network:
    """Make a network whose weights are still to be loaded or initialised."""
    return family_of(architecture)(_checked(architecture))


def _checked(architecture: Architecture) -> Architecture:
    """Refuse what the family cannot do, and spell out its defaults, which may change later."""
    family, name = family_of(architecture), architecture.family
    asked = {
        "feedback": architecture.feedback != "none",
        "causal_attention": bool(architecture.causal_heads),
        "upsample": architecture.upsample is not None,
    }
    if refused := [key for key, is_on in asked.items() if is_on and key not in family.switches]:
        raise UserError(f"The {name} family has no model.network.{refused[0]}.")
    if "upsample" in family.switches and architecture.upsample is None:
        raise UserError(f"The {name} family needs model.network.upsample.")
    options = asdict(parse(family.Settings, architecture.options))
    return replace(architecture, options=options, provider=FAMILIES.provider(name))


def searches_of(architecture: Architecture) -> FamilySearches:
    """Return what the architecture's family declares about its searches."""
    family = family_of(architecture)
    return FamilySearches(architecture.family, family.decoder.__name__, family.searches)


def search_for(architecture: Architecture, decoding: Decoding) -> Search:
    """Return the search that `decoding` names, or else the family's own for those settings."""
    return SEARCHES.get(searches_of(architecture).chosen(decoding).name)

"""The fixed table from which networks are built: a stored model can name nothing else."""

from nat_lightning.errors import UserError, require_choice
from nat_lightning.layers.architecture import Architecture
from nat_lightning.networks.autoregressive import AutoregressiveNetwork
from nat_lightning.networks.base import Network
from nat_lightning.networks.disco import DiscoNetwork
from nat_lightning.networks.parallel import ParallelNetwork

_FAMILIES: dict[str, type[Network]] = {
    "parallel": ParallelNetwork,
    "disco": DiscoNetwork,
    "autoregressive": AutoregressiveNetwork,
}


def build_network(architecture: Architecture) -> Network:
    """A network whose weights are still to be loaded or initialised."""
    require_choice("model.network.family", architecture.family, tuple(_FAMILIES))
    if architecture.feedback != "none" and architecture.family != "parallel":
        raise UserError(f"The {architecture.family} network has no feedback between layers.")
    return _FAMILIES[architecture.family](architecture)

"""Where this process stands among those of its job."""

from pytorch_lightning.plugins.environments import LightningEnvironment, SLURMEnvironment


def is_first_process() -> bool:
    """Tell whether this is rank 0, which can be asked before there is a Trainer."""
    environment = LightningEnvironment()
    return environment.node_rank() == environment.local_rank() == 0


def first_slurm_node(nodes: str) -> str:
    """Return the first host in a SLURM node list, such as gpu07 in "gpu[07-09,12]"."""
    return SLURMEnvironment.resolve_root_node_address(nodes)

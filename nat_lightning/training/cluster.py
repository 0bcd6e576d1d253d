"""Where this process stands among those of its job."""

from pytorch_lightning.plugins.environments import LightningEnvironment, SLURMEnvironment


def is_first_process() -> bool:
    environment = LightningEnvironment()
    return environment.node_rank() == environment.local_rank() == 0


def slurm_meeting_point() -> dict[str, str]:
    slurm = SLURMEnvironment(auto_requeue=False)
    return {
        "NODE_RANK": str(slurm.node_rank()),
        "MASTER_ADDR": slurm.main_address,
        "MASTER_PORT": str(slurm.main_port),
    }

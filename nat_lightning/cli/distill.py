"""nat-distill: translate a corpus's training source with a teacher."""

from pathlib import Path

from nat_lightning.config.hydra_app import Invocation, run_app
from nat_lightning.config.schema import top_level
from nat_lightning.distillation.settings import DistillationSettings


def main() -> None:
    run_app("distill", _distill, shared_by_jobs=("shard", "device"))


def _distill(invocation: Invocation) -> None:
    from nat_lightning.config.distillation import distill

    owed = distill(invocation.config, invocation.typed)
    settings = top_level(DistillationSettings, invocation.config)
    folder = Path(settings.run_dir).expanduser()
    if owed:
        print(f"Shard {settings.shard} is done. Other shards have {owed} chunks to go in {folder}.")
    else:
        print(f"Distilled. Train a student on it with data.distilled={folder}")

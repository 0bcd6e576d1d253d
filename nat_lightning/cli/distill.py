"""nat-distill: translate a corpus's training source with a teacher."""

from pathlib import Path

from nat_lightning.config.schema import make_data_paths_absolute, section, top_level
from nat_lightning.data.settings import DataSettings
from nat_lightning.distillation.distill import distill_shard, teachers_corpus
from nat_lightning.distillation.settings import DistillationSettings
from nat_lightning.inference.external import ExternalSettings
from nat_lightning.launch.app import Invocation, run_app


def main() -> None:
    run_app("distill", _distill, shared_by_jobs=("shard", "device"))


def _distill(invocation: Invocation) -> None:
    config, typed = invocation.config, invocation.typed
    settings = top_level(DistillationSettings, config)
    if "data" not in typed:
        stored = teachers_corpus(settings.teacher)
        config["data"] |= {key: stored[key] for key in stored if f"data.{key}" not in typed}
    make_data_paths_absolute(config["data"])
    external, data = top_level(ExternalSettings, config), section(DataSettings, config, "data")
    folder = Path(settings.run_dir).expanduser()
    if owed := distill_shard(settings, external, data, config["decode"]):
        print(f"Shard {settings.shard} is done. Other shards have {owed} chunks to go in {folder}.")
    else:
        print(f"Distilled. Train a student on it with data.distilled={folder}")

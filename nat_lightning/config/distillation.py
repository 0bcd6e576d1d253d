"""Turns the config of `nat-distill` into its settings, by default with the teacher's own corpus."""

from typing import Any

from nat_lightning.config.schema import make_data_paths_absolute, section, top_level
from nat_lightning.data.settings import DataSettings
from nat_lightning.distillation.run import distill_shard, teachers_corpus
from nat_lightning.distillation.settings import DistillationSettings
from nat_lightning.inference.external import ExternalSettings


def distill(config: dict[str, Any], typed: dict[str, str]) -> int:
    """Distil the shard that a resolved config describes. Returns the chunks that others owe."""
    settings = top_level(DistillationSettings, config)
    if "data" not in typed:
        stored = teachers_corpus(settings.teacher)
        config["data"] |= {key: stored[key] for key in stored if f"data.{key}" not in typed}
    make_data_paths_absolute(config["data"])
    external, data = top_level(ExternalSettings, config), section(DataSettings, config, "data")
    return distill_shard(settings, external, data, config["decode"])

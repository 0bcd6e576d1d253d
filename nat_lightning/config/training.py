"""Turns the config of `nat-train` into a checked training job."""

from pathlib import Path
from typing import Any

import hydra
from hydra.errors import InstantiationException

from nat_lightning.base.errors import UserError, warn
from nat_lightning.base.plugins import import_local_plugins
from nat_lightning.config.composition import compose_config
from nat_lightning.config.overrides import typed_values
from nat_lightning.config.schema import absolute, make_data_paths_absolute, section
from nat_lightning.data.settings import DataSettings
from nat_lightning.inference.backends.pytorch import Model
from nat_lightning.layers.architecture import Architecture
from nat_lightning.store.run_folder import flatten
from nat_lightning.training.datamodule import TranslationDataModule
from nat_lightning.training.hyperparameters import built_in_classes
from nat_lightning.training.initialisation import describe_model, fitted_to
from nat_lightning.training.job import Job
from nat_lightning.training.module import TranslationModule
from nat_lightning.training.settings import (
    EvaluateSettings,
    LoggerSettings,
    OptimiserSettings,
    TrainerSettings,
)


def is_built_in(description: dict[str, Any]) -> bool:
    """Tell whether instantiating it runs only our code: no other target, list or interpolation."""
    return all(
        isinstance(value, str) and value in built_in_classes()
        if key.rpartition(".")[2] == "_target_"
        else not isinstance(value, list) and "${" not in str(value)
        for key, value in flatten(description).items()
    )


def instantiate(description: dict[str, Any], key: str) -> Any:
    """Instantiate the `_target_` of the config at `key`, which may be in a local plug-in."""
    import_local_plugins()
    try:
        return hydra.utils.instantiate(description, _convert_="all")
    except InstantiationException as fault:
        cause = fault.__cause__ or fault
        if isinstance(cause, UserError):
            raise cause from None
        raise UserError(f"Cannot build {key}: {' '.join(str(cause).split())}") from None


_DEPTHS = ("encoder_layers", "decoder_layers")


def adopt_parent(config: dict[str, Any], typed: dict[str, str]) -> None:
    """Change `config` to suit the parent, and refuse what the user typed against it."""
    parent = Model.load(Path(config["init_from"]))
    theirs, network, data = parent.network.architecture, config["model"]["network"], config["data"]
    if data["src"] and data["tgt"] and f"{data['src']}-{data['tgt']}" != parent.direction:
        raise UserError(
            f"init_from translates {parent.direction}, and its vocabulary comes with it, "
            f"but the corpus is {data['src']}-{data['tgt']}."
        )
    for key in ("data.vocab_size", "data.tokenizer", "data.codes", "data.lowercase"):
        if key in typed:
            warn(f"{key} has no effect: the tokenizer comes with init_from.")
    config["size"] |= _size(config["size"], theirs, network["family"], typed)
    # Copied weights mean the same only under the same switches.
    network |= {"pre_norm": theirs.pre_norm, "rotary": theirs.rotary, "soft_copy": theirs.soft_copy}
    if theirs.feedback != "none" or theirs.fused_positions:
        network["residual_fusion"] = theirs.residual_fusion
    if network["family"] == theirs.family:
        network |= {k: v for k, v in theirs.options.items() if f"model.network.{k}" not in typed}


def _size(
    own: dict[str, int], parent: Architecture, family: str, typed: dict[str, str]
) -> dict[str, int]:
    """Return the parent's size, with the depths that this run asks for."""
    size = {
        "width": parent.width,
        "ffn_width": parent.ffn_width,
        "heads": parent.width // parent.head_width,
        "encoder_layers": len(parent.encoder_heads),
        "decoder_layers": parent.decoder_layers,
    }
    differing = [key for key in size if own[key] != size[key]]
    if differing == ["decoder_layers"] and family != parent.family:
        return own  # a preset gives this family its own decoder
    for key in differing:
        is_typed = bool({"size", f"size.{key}"} & typed.keys())
        if key in _DEPTHS and (is_typed or {"depth", "system"} & typed.keys()):
            size[key] = own[key]
        elif is_typed:
            raise UserError(
                f"size.{key}={own[key]} differs from the {size[key]} of init_from. "
                "Leave it out: only the number of layers can change."
            )
    return size


def complete_config(config: dict[str, Any], typed: dict[str, str]) -> None:
    """Make paths absolute, and settle the keys that depend on which ones the user `typed`."""
    for key in ("run_dir", "init_from"):
        config[key] = absolute(config[key])
    if config["run_dir"] is None:
        raise UserError("run_dir must name a folder.")
    make_data_paths_absolute(config["data"])
    # Every preset has a max_steps, which must not cut short a run that asked for epochs.
    if config["trainer"].get("max_epochs") is not None and "trainer.max_steps" not in typed:
        config["trainer"]["max_steps"] = None
    if config["init_from"] is not None:
        from nat_lightning.config.training import adopt_parent  # which imports torch

        adopt_parent(config, typed)


def build(*overrides: str) -> tuple[TranslationModule, TranslationDataModule]:
    """Make the module and datamodule that `nat-train` would train with these overrides.

    The corpus is prepared, or found in the cache. Of the `trainer.` keys only `trainer.compile`
    applies: the length, devices and precision are your Trainer's.
    """
    config = compose_config("train", overrides)
    complete_config(config, typed_values(overrides))
    job = build_job(config)
    data = job.datamodule()
    return job.module(data), data


def build_job(config: dict[str, Any]) -> Job:
    """Build everything that needs no corpus, from a checked config."""
    model, data = config["model"], section(DataSettings, config, "data")
    architecture, card = describe_model(config, data.max_length)
    parent = Model.load(Path(config["init_from"])) if config["init_from"] else None
    if parent is not None:
        architecture = fitted_to(parent.network.architecture, architecture)
    return Job(
        config=config,
        folder=Path(config["run_dir"]),
        seed=config["seed"],
        card=card,
        architecture=architecture,
        trim_output=model["trim_output"],
        parent=parent,
        objective=instantiate(model["objective"], "model.objective"),
        data=data,
        optimiser=section(OptimiserSettings, config, "optim"),
        trainer=section(TrainerSettings, config, "trainer"),
        logger=section(LoggerSettings, config, "logger"),
        evaluate=section(EvaluateSettings, config, "evaluate"),
        callbacks=[
            instantiate(callback, f"callbacks.{name}")
            for name, callback in (config.get("callbacks") or {}).items()
            if callback is not None
        ],
    )

"""Turns the config of `nat-train` into a checked training job."""

import json
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

import hydra
from hydra.errors import InstantiationException

from nat_lightning.base.errors import UserError, warn
from nat_lightning.base.plugins import import_local_plugins
from nat_lightning.base.terminal import say
from nat_lightning.config.composition import compose_config
from nat_lightning.config.fine_tuning import (
    adopt_released,
    is_released,
    released_model,
    told_to_model,
)
from nat_lightning.config.overrides import typed_values
from nat_lightning.config.schema import TEACHER_KEYS, absolute, make_data_paths_absolute, section
from nat_lightning.data.settings import DataSettings
from nat_lightning.inference.backends.pytorch import Model
from nat_lightning.inference.model_paths import run_behind
from nat_lightning.layers.architecture import Architecture, NetworkSettings
from nat_lightning.store.run_folder import RunFolder, flatten
from nat_lightning.text.listed_pieces import read_codes
from nat_lightning.text.sentence_pieces import SentencePieces
from nat_lightning.text.tokenizer import Tokenizer
from nat_lightning.text.vocabulary import is_byte_piece
from nat_lightning.training.datamodule import TranslationDataModule
from nat_lightning.training.hyperparameters import built_in_classes
from nat_lightning.training.initialisation import describe_model, fitted_to
from nat_lightning.training.job import Job
from nat_lightning.training.module import TranslationModule
from nat_lightning.training.plan import Snapshot
from nat_lightning.training.resuming import (
    MAY_CHANGE,
    Config,
    differences,
    forbidden_changes,
    is_under,
    overlaid,
    stored_plus_typed,
)
from nat_lightning.training.settings import (
    EvaluateSettings,
    LoggerSettings,
    OptimiserSettings,
    TrainerSettings,
)
from nat_lightning.training.starts import OurNetwork, Start
from nat_lightning.version import __version__

_DEPTHS = ("encoder_layers", "decoder_layers")
_OF_THE_RECIPE = ("pre_norm", "rotary", "soft_copy")
_OF_THE_TOKENIZER = ("vocab_size", "tokenizer", "character_coverage", "lowercase", "romanian")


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


def complete_config(config: Config, typed: Collection[str], is_replay: bool = False) -> None:
    """Make paths absolute, and settle the keys that depend on which ones the user `typed`.

    Every value of a replayed config.yaml counts as the user's choice.
    """
    config["run_dir"] = absolute(config["run_dir"])
    if config["run_dir"] is None:
        raise UserError("run_dir must name a folder.")
    make_data_paths_absolute(config["data"])
    # Every preset has a max_steps, which must not cut short a run that asked for epochs.
    asks_for_epochs = config["trainer"].get("max_epochs") is not None and (
        not is_replay or "trainer.max_epochs" in typed
    )
    if asks_for_epochs and "trainer.max_steps" not in typed:
        config["trainer"]["max_steps"] = None
    chosen = {*typed, *(flatten(config) if is_replay else ())}
    if is_released(config["init_from"]):
        adopt_released(config, typed, chosen)
    elif config["init_from"] is not None:
        _adopt_parent(config, typed, chosen)
    # Spelt out, because a stored config without it means false.
    _, card = describe_model(config, config["data"]["max_length"])
    config["model"]["decoding"]["remove_repeats"] = card.decoding.remove_repeats
    _keep_stored_settings(config, typed)


def _keep_stored_settings(config: Config, typed: Collection[str]) -> None:
    """If an earlier release started the run in `run_dir`, use its settings for all not `typed`."""
    run = RunFolder(Path(config["run_dir"]))
    if run.read_status().get("release") == __version__:
        return
    found = Snapshot.of(run)
    if found.trained_config is None or (found.state and found.state.release == __version__):
        return
    # A checkpoint knows nothing of a later scoring, or of an extension that has not yet saved.
    stored = overlaid(found.trained_config, found.config or found.trained_config, MAY_CHANGE)
    merged = stored_plus_typed(stored, config, typed)
    if not is_built_in(stored["model"]["objective"]):  # a stored file never imports code
        merged["model"]["objective"] = config["model"]["objective"]
    kept = [
        f"{key}={json.dumps(value, ensure_ascii=False)}"
        for key, (value, _) in differences(merged, config).items()
    ]
    if kept and not forbidden_changes(stored, merged):
        say(f"{run.path} is from an earlier release, and keeps its settings: {', '.join(kept)}.")
    config |= merged


def parent_fits(config: Config, typed: Collection[str], path: Path) -> bool:
    """Tell whether the run can start from that model and keep its widths, recipe and tokenizer.

    A switch that was `typed` does not count, or an ablation would lose its warm start too.
    """
    parent, size, network = Model.load(path), config["size"], config["model"]["network"]
    theirs, data = parent.network.architecture, config["data"]
    widths = size["width"], size["ffn_width"], size["width"] // size["heads"]
    recipe = (name for name in _OF_THE_RECIPE if f"model.network.{name}" not in typed)
    return (
        f"{data['src']}-{data['tgt']}" == parent.direction
        and widths == (theirs.width, theirs.ffn_width, theirs.head_width)
        and all(network.get(name, True) == getattr(theirs, name) for name in recipe)
        and not _unlike_tokenizer(data, typed, parent.tokenizer, path)
    )


def _adopt_parent(config: Config, typed: Collection[str], chosen: set[str]) -> None:
    """Give `config` the parent's size and switches, except those that the user has `chosen`."""
    config["init_from"] = absolute(config["init_from"])
    parent = Model.load(Path(config["init_from"]))
    theirs, network, data = parent.network.architecture, config["model"]["network"], config["data"]
    if data["src"] and data["tgt"] and f"{data['src']}-{data['tgt']}" != parent.direction:
        raise UserError(
            f"init_from translates {parent.direction}, and its vocabulary comes with it, "
            f"but the corpus is {data['src']}-{data['tgt']}."
        )
    if unlike := _unlike_tokenizer(data, typed, parent.tokenizer, Path(config["init_from"])):
        raise UserError(
            f"data.{unlike[0]}={data[unlike[0]]} cannot apply, since init_from comes with another "
            "tokenizer. Leave out one of the two."
        )
    config["size"] |= _size(config["size"], theirs, network["family"], chosen)
    for name, value in _switches(theirs, network).items():
        key = f"model.network.{name}"
        if not is_under(key, chosen - {"model"}):  # `model` is a group, and not that section
            network[name] = value
        elif key in typed and network[name] != value and name != "max_positions":
            warn(
                f"{key} is {network[name]}, but the weights of init_from were trained with {value}."
            )


def _unlike_tokenizer(
    data: Config, typed: Collection[str], tokenizer: Tokenizer, parent: Path
) -> list[str]:
    """Return the typed keys of `data` that neither describe the parent's tokenizer nor made it."""
    shown = {
        "vocab_size": sum(not is_byte_piece(piece) for piece in tokenizer.pieces),
        "tokenizer": "sentencepiece" if isinstance(tokenizer.subwords, SentencePieces) else "bpe",
        "lowercase": tokenizer.rules.lowercase,
        "romanian": tokenizer.rules.romanian,
    }
    made_with: Config = {}  # a small corpus gives fewer pieces than these ask for
    with suppress(UserError, KeyError):
        if (run := run_behind(parent)) and not (theirs := run.read_config())["init_from"]:
            made_with = theirs["data"]
    asked = [key for key in _OF_THE_TOKENIZER if f"data.{key}" in typed]
    unlike = [key for key in asked if data[key] not in (shown.get(key), made_with.get(key))]
    if "data.codes" in typed and data["codes"]:
        codes = read_codes(Path(data["codes"])).files().values()
        unlike += [] if {*codes} <= {*tokenizer.files().values()} else ["codes"]
    return unlike


def _switches(parent: Architecture, own: Config) -> Config:
    """Return the keys of `model.network` under which the parent's weights keep their meaning."""
    switches = {name: getattr(parent, name) for name in _OF_THE_RECIPE}
    if parent.feedback != "none" or parent.fused_positions:
        switches["residual_fusion"] = parent.residual_fusion
    if own["family"] != parent.family:
        return switches
    blocks = own["feedback"], bool(own.get("causal_attention"))
    if blocks == (parent.feedback, bool(parent.causal_heads)):
        switches["fused_positions"] = parent.fused_positions
        switches["max_positions"] = max(parent.max_positions, NetworkSettings.max_positions)
    return switches | parent.options


def _size(
    own: dict[str, int], parent: Architecture, family: str, typed: set[str]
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
        is_typed = bool({"size", f"size.{key}"} & typed)
        if key in _DEPTHS and (is_typed or {"depth", "system"} & typed):
            size[key] = own[key]
        elif is_typed:
            raise UserError(
                f"size.{key}={own[key]} differs from the {size[key]} of init_from. "
                "Leave it out: only the number of layers can change."
            )
    return size


def build(*overrides: str) -> tuple[TranslationModule, TranslationDataModule]:
    """Make the module and datamodule that `nat-train` would train with these overrides.

    The corpus is prepared, or found in the cache. Of the `trainer.` keys only `trainer.compile`
    applies: the length, devices and precision are your Trainer's.
    """
    config = compose_config("train", overrides)
    given = {key: config.pop(key) for key in TEACHER_KEYS}
    if given["teacher"] or given["monolingual"]:
        raise UserError("Only nat-train distils. Run nat-distill, and give data.distilled=DIR.")
    complete_config(config, typed_values(overrides))
    job = build_job(config)
    data = job.datamodule()
    return job.module(data), data


def _start(config: Config, architecture: Architecture) -> Start:
    if is_released(config["init_from"]):
        return released_model(config)
    told_to_model(config).require_unused()
    parent = Model.load(Path(config["init_from"])) if config["init_from"] else None
    if parent is not None:
        architecture = fitted_to(parent.network.architecture, architecture)
    return OurNetwork(architecture, config["model"]["trim_output"], parent)


def build_job(config: dict[str, Any]) -> Job:
    """Build everything that needs no corpus, from a checked config."""
    model, data = config["model"], section(DataSettings, config, "data")
    architecture, card = describe_model(config, data.max_length)
    return Job(
        config=config,
        folder=Path(config["run_dir"]),
        seed=config["seed"],
        card=card,
        start=_start(config, architecture),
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

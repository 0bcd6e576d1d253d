"""The settings of a run whose `init_from` is a Hugging Face model."""

from collections.abc import Collection
from dataclasses import replace
from math import inf
from pathlib import Path
from typing import Any

from nat_lightning.base.errors import UserError
from nat_lightning.config.schema import absolute, section
from nat_lightning.data.corpus import open_corpus
from nat_lightning.data.settings import DataSettings
from nat_lightning.inference.backends.fine_tuned import stored_name
from nat_lightning.inference.backends.hub import hub_config
from nat_lightning.inference.external import ExternalName, ExternalSettings, is_ours
from nat_lightning.inference.folder import is_fine_tuned, model_folder
from nat_lightning.text.words import WordRules
from nat_lightning.training.resuming import Config, is_under
from nat_lightning.training.starts import ReleasedModel

# By `model_type`, the peak rate at width 512. T5's weights are far larger than the others'.
_RATES = {"t5": 5e-4, "marian": 6e-5, "m2m_100": 6e-5, "mbart": 6e-5}
# The passes and the target tokens in an update, for a corpus of fewer than so many pairs.
_BUDGETS = {1_000: (6, 512), 20_000: (3, 512), 200_000: (2, 2048), inf: (1, 4096)}
_FIXED_BY_THE_MODEL = (
    *("size", "depth", "system", "recipe", "model.network", "model.trim_output", "data.augment"),
    *("data.vocab_size", "data.tokenizer", "data.codes", "data.character_coverage"),
    *("data.lowercase", "data.romanian", "data.robust"),
)


def is_released(init_from: str | None) -> bool:
    """Tell whether `init_from` names a Hugging Face model, or a run that fine-tuned one."""
    if init_from is None:
        return False
    return not is_ours(init_from) or is_fine_tuned(model_folder(Path(init_from)))


def told_to_model(config: Config) -> ExternalSettings:
    """Return the run's keys that only a Hugging Face model reads."""
    return ExternalSettings(config.get("prefix"), config.get("language_codes"))


def told_to_teacher(config: Config) -> ExternalSettings:
    """Return those keys for the teacher, unless the run fine-tunes a model, which then has them."""
    return ExternalSettings() if is_released(config["init_from"]) else told_to_model(config)


def released_model(config: Config) -> ReleasedModel:
    """Describe the model of `init_from`, from its config alone."""
    named = _named(config)
    theirs = hub_config(named.name)
    if theirs.model_type not in _RATES:
        raise UserError(
            f"{named.name} is a {theirs.model_type} model. T5, Marian, M2M100, NLLB and mBART can "
            "be fine-tuned."
        )
    # Layers copy these as they are built. DDP cannot do with LayerDrop's unused weights.
    changes = {_dropout_key(theirs): config["model"]["dropout"]}
    changes |= {"encoder_layerdrop": 0.0, "decoder_layerdrop": 0.0}
    theirs.update({key: value for key, value in changes.items() if hasattr(theirs, key)})
    return ReleasedModel(named, theirs)


def _dropout_key(theirs: Any) -> str:
    return "dropout_rate" if theirs.model_type == "t5" else "dropout"


def _named(config: Config) -> ExternalName:
    name, told = config["init_from"], told_to_model(config)
    languages = section(DataSettings, config, "data").languages
    if not is_ours(name):
        return ExternalName(name, WordRules(*languages), told)
    named = stored_name(model_folder(Path(name)))
    if named.languages != languages:
        raise UserError(
            f"init_from translates {'-'.join(named.languages)}, but the corpus is "
            f"{'-'.join(languages)}."
        )
    return named if told == ExternalSettings() else replace(named, settings=told)


def adopt_released(config: Config, typed: Collection[str], chosen: set[str]) -> None:
    """Give `config` the values that suit the model and the corpus, but for the `chosen` keys."""
    if Path(config["init_from"]).expanduser().exists():
        config["init_from"] = absolute(config["init_from"])
    name, theirs = config["init_from"], hub_config(released_model(config).named.name)
    if config["model"]["network"]["family"] != "autoregressive":
        raise UserError(
            f"{name} is autoregressive, so it is fine-tuned with model=at. To train a "
            f"{config['model']['name']} model on its translations, give it as teacher= instead."
        )
    refused = [key for key in typed if is_under(key, _FIXED_BY_THE_MODEL)]
    for key in refused + ["trainer.compile"] * config["trainer"]["compile"]:
        raise UserError(
            f"{key} cannot apply to {name}, which comes with its own network and tokenizer."
        )
    config["size"], config["model"]["network"] = {}, {"family": "autoregressive"}
    config["model"]["trim_output"] = False
    config["data"] |= {"robust": False, "lowercase": False, "codes": None}
    config["data"]["augment"] = dict.fromkeys(config["data"]["augment"])
    corpus = open_corpus(section(DataSettings, config, "data"))
    for split in (split for split in corpus.splits.values() if split.form != "raw"):
        raise UserError(f"{name} reads raw text, and {split.name} is {split.form}.")

    if "optim" in typed:  # a whole file of them
        chosen = chosen | {f"optim.{key}" for key in config["optim"]}
    if chosen & (lengths := {"trainer.max_steps", "trainer.max_epochs"}):
        chosen = chosen | lengths
    for key, value in _suited(theirs, corpus.train.count()).items():
        if key not in chosen:
            *sections, last = key.split(".")
            node = config
            for each in sections:
                node = node[each]
            node[last] = value


def _suited(theirs: Any, pairs: int) -> dict[str, Any]:
    epochs, tokens = next(budget for below, budget in _BUDGETS.items() if pairs < below)
    return {
        "model.dropout": getattr(theirs, _dropout_key(theirs)),
        "model.objective._target_": "nat_lightning.objectives.next_token.PretrainedObjective",
        "model.objective.label_smoothing": 0.0,
        "optim.lr": float(f"{_RATES[theirs.model_type] * 512 / max(512, theirs.d_model):.2g}"),
        "optim.muon_lr": None,
        "optim.betas": [0.9, 0.999],
        "optim.clip_norm": 1.0,
        "optim.schedule": "linear",
        "optim.warmup_steps": 100,
        "optim.decay_fraction": 1.0,
        "data.tokens_per_update": tokens,
        "data.micro_batch_tokens": 1024,  # each token has a logit for every piece
        "trainer.max_steps": None,
        "trainer.max_epochs": epochs,
        # Validating is slow, and a checkpoint is large.
        "trainer.validate_every": 500,
        "trainer.closing_validations": 0,
        "trainer.keep_best": 1,
    }

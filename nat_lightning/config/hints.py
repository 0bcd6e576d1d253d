"""Advice for an unknown key: the nearest setting, or our name for Lightning's or fairseq's."""

import difflib
from collections.abc import Iterable

from nat_lightning.config.schema import COMMANDS, MODEL_ALIASES

_BATCH = (
    "Batches are counted in tokens: data.tokens_per_update sets an update's size, and "
    "data.micro_batch_tokens a forward pass's. Gradients are accumulated to match."
)
_RESUME = "Rerun the command with the same run_dir to resume, or start from a model with init_from."
_DEVICES = "Use trainer.devices and trainer.num_nodes. More than one device trains with DDP."
_VALIDATE = "Use trainer.validate_every, which counts updates."
# By the last part of the key, for nat-train.
_OUR_NAMES = {
    **dict.fromkeys(("val_check_interval", "check_val_every_n_epoch"), _VALIDATE),
    **dict.fromkeys(("gradient_clip_val", "gradient_clip_algorithm"), "Use optim.clip_norm."),
    **dict.fromkeys(("accumulate_grad_batches", "batch_size", "max_tokens", "update_freq"), _BATCH),
    **dict.fromkeys(("ckpt_path", "resume_from_checkpoint"), _RESUME),
    **dict.fromkeys(("strategy", "gpus"), _DEVICES),
    **dict.fromkeys(("early_stopping", "EarlyStopping"), "Use trainer.patience."),
    "log_every_n_steps": "Use trainer.log_every.",
    "every_n_train_steps": "Use trainer.save_every.",
    "save_top_k": "Use trainer.keep_best.",
    "default_root_dir": "Use run_dir.",
    "learning_rate": "Use optim.lr, and optim.muon_lr for the matrices that Muon trains.",
    "max_update": "Use trainer.max_steps.",
    "seed_everything": "Use seed.",
    "logger": "Choose a logger with logger=NAME.",
    "num_workers": "Batches are cut from prepared data, without worker processes.",
    "precision": "Use trainer.precision, which is auto, bf16, fp16 or fp32.",
}
_PRECISIONS = {
    "bf16-mixed": "bf16",
    "16-mixed": "fp16",
    "16": "fp16",
    "32": "fp32",
    "32-true": "fp32",
}


def not_a_setting(key: str, command: str, others: Iterable[str] = ()) -> str:
    """Write the message for an unknown key. It may suggest one of the schema's, or of `others`."""
    refusal, name = f"{key} is not a setting.", key.rpartition(".")[2]
    if f"{key}.".startswith("model.search."):
        return (
            f"{refusal} Choose a search with decode.search=NAME, or make it the model's default "
            "with model.decoding.search=NAME."
        )
    if command == "train" and key in MODEL_ALIASES:
        return f"{key} is not a setting of this model: nothing in its config reads it."
    if command == "train" and name in _OUR_NAMES:
        return f"{refusal} {_OUR_NAMES[name]}"
    aliases = MODEL_ALIASES if command == "train" else ()
    known = [each for each in (*COMMANDS[command].keys, *aliases, *others) if each != key]
    nearest = _nearest(key, known)
    return (
        f"{refusal} Did you mean {nearest}?" if nearest else f"{refusal} See --help for the keys."
    )


def value_hint(key: str, value: object) -> str:
    """Return a sentence to add to the refusal of a value that Lightning would take, or nothing."""
    if key.rpartition(".")[2] == "precision" and str(value) in _PRECISIONS:
        return f" Lightning's {value} is {key}={_PRECISIONS[str(value)]} here."
    if key == "trainer.accelerator" and str(value).startswith("cuda:"):
        return f" To choose a GPU, use 'trainer.devices=[{str(value).removeprefix('cuda:')}]'."
    return ""


def _nearest(key: str, known: list[str]) -> str | None:
    """Find the key that was meant: a similar name in its section, or the same name in another."""
    section, dot, name = key.rpartition(".")
    siblings = [each.rpartition(".")[2] for each in known if each.rpartition(".")[0] == section]
    namesakes = [each for each in known if each.rpartition(".")[2] == name]
    found = (
        [section + dot + each for each in difflib.get_close_matches(name, siblings, 1, 0.8)]
        or difflib.get_close_matches(key, namesakes, 1, 0)
        or [section + dot + each for each in difflib.get_close_matches(name, siblings, 1, 0.6)]
        or difflib.get_close_matches(key, known, 1, 0.85)
    )
    return found[0] if found else None

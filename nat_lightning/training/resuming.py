"""What may differ between a run's checkpoint and the command that resumes it."""

from copy import deepcopy
from pathlib import Path
from typing import Any

from nat_lightning.base.errors import UserError
from nat_lightning.base.settings import declared_only, keys_of
from nat_lightning.data.settings import DataSettings
from nat_lightning.store.run_folder import flatten
from nat_lightning.training.settings import SECTIONS, OptimiserSettings, TrainerSettings

MAY_CHANGE = (
    # Logging and reporting.
    *("logger", "callbacks", "decode", "evaluate", "published", "trainer.diagnose_every"),
    *("trainer.log_every", "trainer.save_every", "trainer.profiler", "trainer.fast_dev_run"),
    # How the same updates are computed, and how many.
    *("data.micro_batch_tokens", "trainer.accelerator", "trainer.devices", "trainer.num_nodes"),
    *("trainer.compile", "trainer.precision"),
    *("trainer.max_steps", "trainer.max_epochs", "trainer.max_time"),
    # Paths. What they hold is compared by its fingerprint.
    *("run_dir", "data.dir", "data.cache_dir", "data.mirror", "data.where_to_get"),
    "data.layouts",
)
# These paths may change too, but a run that had one cannot drop it.
_MAY_MOVE = ("data.distilled", "data.codes")
_CLOSED_SECTIONS = {"data": DataSettings, "optim": OptimiserSettings, "trainer": TrainerSettings}


def with_defaults(config: dict[str, Any], *, is_stored: bool) -> dict[str, Any]:
    """Copy a run's config, and fill in every declared key that it lacks.

    A stored config that lacks a key is older than the key, so it gets the setting's `before`.
    It loses the undeclared `data`, `optim` and `trainer` keys, which release 0.1.0 ignored.
    """
    config = deepcopy(config)
    for name, kind in _CLOSED_SECTIONS.items():
        if is_stored and isinstance(config.get(name), dict):
            config[name] = declared_only(kind, config[name])
    for key, each in keys_of(*SECTIONS).items():
        *sections, name = key.split(".")
        node = config
        for section in sections:
            if not isinstance(node.get(section), dict):
                node[section] = {}
            node = node[section]
        is_older = is_stored and each.before is not ...
        node.setdefault(name, deepcopy(each.before if is_older else each.default))
    return config


def differing_keys(stored: dict[str, Any], requested: dict[str, Any]) -> list[str]:
    """List the dotted keys whose values differ. An undeclared key that is absent counts as null."""
    before, now = _comparable(stored, requested)
    return [key for key in {**before, **now} if before.get(key) != now.get(key)]


def _comparable(
    stored: dict[str, Any], requested: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    before = flatten(with_defaults(stored, is_stored=True))
    now = flatten(with_defaults(requested, is_stored=False))
    # Any other key of `model` acts only through these, and release 0.1.0 stored misspelt ones.
    acting = ("model.network.", "model.objective.", "model.decoding.")
    for key in before.keys() - now.keys():
        if key.startswith("model.") and not key.startswith(acting):
            del before[key]
    return before, now


def require_same_run(folder: Path, stored: dict[str, Any], requested: dict[str, Any]) -> None:
    """Refuse a command that would train something other than the stored run."""
    before, now = _comparable(stored, requested)
    changed = [
        key
        for key in differing_keys(stored, requested)
        if not (key in _MAY_MOVE and before.get(key) and now.get(key))
        and not any(f"{key}.".startswith(f"{free}.") for free in MAY_CHANGE)
    ]
    if changed:
        # Another model or corpus differs in many keys, and its name says it all.
        changed = [key for key in changed if key.endswith(".name")] or changed
        changes = "; ".join(
            f"{key} was {before.get(key)} and is now {now.get(key)}" for key in changed
        )
        raise UserError(
            f"Cannot resume {folder}: {changes}. Undo that, or start a new run with run_dir=DIR."
        )

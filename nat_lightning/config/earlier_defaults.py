"""Lets a run resume under the defaults and presets that it was started with.

presets-VERSION.json holds a release's config files. Composing a command from them and from today's
shows which values the upgrade has changed. A key that the user sets is the same in both.
"""

import json
from contextlib import suppress
from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from nat_lightning.base.errors import UserError
from nat_lightning.base.terminal import say
from nat_lightning.config.composition import CONFIGS, Composer, resolved
from nat_lightning.store.run_folder import RunFolder
from nat_lightning.training.resuming import differing_keys, with_defaults

RELEASES = ("0.2.0", "0.1.0")
_ABSENT = object()
# These have no effect on training, so today's files stand in for the release's.
UNCHANGING_GROUPS = ("callbacks", "launcher", "logger", "shared")


def keep_earlier_defaults(config: dict[str, Any], composer: Composer, overrides: list[str]) -> None:
    """If `run_dir` holds a run, undo in `config` each change of default since it was started."""
    run = RunFolder(Path(str(config["run_dir"])).expanduser())
    if (stored := _stored_config(run)) is None or not differing_keys(stored, config):
        return
    kept = []
    for release in RELEASES:
        if (earlier := released_config(composer, overrides, release)) is not None:
            kept += _restore(
                config,
                with_defaults(config, is_stored=False),
                with_defaults(earlier, is_stored=True),
                with_defaults(stored, is_stored=True),
            )
    if kept:
        say(f"{run.path} keeps the defaults that it was started with: {', '.join(kept)}.")


def released_config(
    composer: Composer, overrides: list[str], release: str
) -> dict[str, Any] | None:
    """Compose these overrides as that release did, or return None if it lacked one of them."""
    presets = json.loads((files(__package__) / f"presets-{release}.json").read_text("utf-8"))
    texts = {
        name: f"# @package {package}\n" * bool(package) + json.dumps(content, ensure_ascii=False)
        for name, (package, content) in presets.items()
    }
    for group in UNCHANGING_GROUPS:
        for path in (files(CONFIGS) / group).iterdir():
            texts[f"{group}/{path.name}"] = path.read_text(encoding="utf-8")
    with TemporaryDirectory() as folder:
        for name, text in texts.items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_text(text, encoding="utf-8")
        released = replace(composer, config_path=f"file://{folder}")
        try:
            with composer.explaining_errors(), released.composed(overrides) as config:
                return resolved(config)
        except UserError:
            return None


def _stored_config(run: RunFolder) -> dict[str, Any] | None:
    if not (run.model.exists() or any(run.checkpoints.glob("*.ckpt"))):
        return None
    with suppress(UserError):  # a checkpoint has a copy
        return run.read_config()
    from nat_lightning.training.checkpoints import newest_checkpoint

    found = newest_checkpoint(run.checkpoints)
    return None if found is None else dict(found[1]["config"])


def _restore(
    config: dict[str, Any],
    now: dict[str, Any],
    earlier: dict[str, Any],
    stored: dict[str, Any],
    prefix: str = "",
) -> list[str]:
    """Set each key whose stored value is the earlier default, and not today's. Describe each."""
    kept = []
    for name in {**now, **earlier}:
        new, old, had = (each.get(name, _ABSENT) for each in (now, earlier, stored))
        if new == old:
            continue
        if isinstance(new, dict) and isinstance(old, dict) and isinstance(had, dict):
            kept += _restore(config.setdefault(name, {}), new, old, had, f"{prefix}{name}.")
        elif had == old is not _ABSENT:
            config[name] = had
            kept.append(f"{prefix}{name}={json.dumps(had, ensure_ascii=False)}")
        elif had is old and new is not None:
            del config[name]
            kept.append(f"no {prefix}{name}")
    return kept

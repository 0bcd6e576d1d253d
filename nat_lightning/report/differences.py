"""Finds the settings that tell the runs of one model apart."""

from typing import Any

# These keys never name a system: they do not change the model, or are shown elsewhere.
_NOT_A_DIFFERENCE = (
    *("seed", "model.reported.", "data.micro_batch_tokens", "trainer.log_every"),
    *("trainer.save_every", "trainer.accelerator", "trainer.devices", "trainer.num_nodes"),
    *("trainer.compile", "trainer.diagnose_every"),
)
# These keys usually follow from a shorter one, and name a system only if nothing else does.
_DERIVED = ("model.objective.", "model.trained_for.", "model.network.", "data.fingerprint")


def distinguishing_keys(configs: list[dict[str, Any]]) -> list[str]:
    """Returns the dotted keys that are needed to tell these configs apart."""

    def count_distinct(keys: list[str]) -> int:
        return len({repr([config.get(key) for key in keys]) for config in configs})

    differing = [
        key
        for key in dict.fromkeys(key for config in configs for key in config)
        if not key.startswith(_NOT_A_DIFFERENCE) and count_distinct([key]) > 1
    ]
    shown = [key for key in differing if not key.startswith(_DERIVED)]
    for key in differing:
        if count_distinct([*shown, key]) > count_distinct(shown):
            shown.append(key)
    return shown

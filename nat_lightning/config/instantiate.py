"""Builds what a config describes. A stored config can name only our own objectives."""

from typing import Any

import hydra
from hydra.errors import InstantiationException

from nat_lightning.errors import UserError
from nat_lightning.plugins import import_local_plugins
from nat_lightning.run_folder import flatten
from nat_lightning.training.hyperparameters import built_in_classes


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

"""The commands' entry points. In the small install, one that needs torch says so and stops."""

import importlib
from collections.abc import Callable
from typing import Any

from nat_lightning.base.cores import keep_within_quota
from nat_lightning.base.errors import needing_full_install
from nat_lightning.base.terminal import reporting_errors


def __getattr__(command: str) -> Callable[[], Any]:
    """Return the function that runs `main` of the module of that name in this package."""
    if command.startswith("_"):
        raise AttributeError(command)

    def run() -> Any:
        if command != "train":  # whose launcher may share the cores, or use another machine's
            keep_within_quota()
        with reporting_errors(), needing_full_install(f"nat-{command.rstrip('_')}"):
            return importlib.import_module(f"nat_lightning.cli.{command}").main()

    return run

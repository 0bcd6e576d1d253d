"""Keeps the plug-ins of one test out of the next."""

import os
import sys

import pytest

from nat_lightning.base import plugins
from nat_lightning.evaluation.metrics import METRICS
from nat_lightning.models.families import FAMILIES
from nat_lightning.search.registry import SEARCHES


@pytest.fixture
def isolated_plugins():
    """A function that forgets every plug-in, as a new process would. It is called afterwards."""
    path = list(sys.path)

    def forget():
        added = tuple(each for each in sys.path if each not in path)
        for name, module in list(sys.modules.items()):
            if added and str(vars(module).get("__file__")).startswith(added):
                del sys.modules[name]
        for registry in (FAMILIES, SEARCHES, METRICS):
            for name, module in list(registry._modules.items()):
                if not module.startswith("nat_lightning."):
                    del registry._modules[name], registry._items[name]
        sys.path[:] = path
        os.environ.pop(plugins.CONFIG_DIRS, None)
        plugins._entry_points.cache_clear()

    yield forget
    forget()

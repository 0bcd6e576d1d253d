"""The errors and warnings for faults that the user can fix."""

import importlib
import importlib.util
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class UserError(ValueError):
    """A fault in the user's files or settings. Commands print it without a traceback."""


class Interrupted(BaseException):
    """A signal stopped the command, after it had saved its work."""

    def __init__(self, message: str, signal: int) -> None:
        super().__init__(message, signal)  # all arguments, so that a launcher can pickle it
        self.message, self.exit_status = message, 128 + signal

    def __str__(self) -> str:
        return self.message


class TranslationWarning(UserWarning):
    """Something legal that is likely to give a poor translation or a misleading score."""


def warn(message: str) -> None:
    """Issue a `TranslationWarning`, which a command prints once, as a plain line."""
    warnings.warn(message, TranslationWarning, stacklevel=4)


def import_extra(module: str, extra: str) -> Any:
    """Import an optional module, or raise a `UserError` that names the extra to install."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise UserError(missing_extra(f"the {module.partition('.')[0]} package", extra)) from None


@contextmanager
def needing_full_install(what: str) -> Iterator[None]:
    """Explain a failed import in the small install, which is the one without torch."""
    try:
        yield
    except ImportError as fault:
        if fault.name != "torch" and importlib.util.find_spec("torch"):
            raise
        raise UserError(
            f"{what} needs the full install, with torch. This one only translates with exports. "
            "Run: pip install nat-lightning"
        ) from None


def missing_extra(what: str, extra: str) -> str:
    """Return the message for something that needs an extra which is not installed."""
    return (
        f"That needs {what}, from the `{extra}` extra. Install nat-lightning again with it: "
        f"in a checkout, pip install '.[{extra}]'"
    )

"""What the product tells a user who can put it right."""

import importlib
import warnings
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
    warnings.warn(message, TranslationWarning, stacklevel=4)


def require_whole_number(name: str, value: object, least: int = 1, most: int | None = None) -> None:
    if type(value) is not int or value < least or (most is not None and value > most):
        bounds = f"of at least {least}" if most is None else f"from {least} to {most}"
        raise UserError(f"{name} must be a whole number {bounds}, not {value!r}.")


def require_number(name: str, value: object, least: float, most: float) -> None:
    if isinstance(value, bool) or not isinstance(value, int | float) or not least <= value <= most:
        raise UserError(f"{name} must be a number from {least:g} to {most:g}, not {value!r}.")


def require_choice(name: str, value: object, choices: tuple[object, ...]) -> None:
    if value not in choices:
        raise UserError(f"{name} must be one of {', '.join(map(str, choices))}, not {value!r}.")


def checked_flag(name: str, value: object) -> bool:
    """Hydra reads `no` and `off` as text, which Python would take for true."""
    if value not in (True, False):
        raise UserError(f"{name} must be true or false, not {value!r}.")
    return bool(value)


def import_extra(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise UserError(missing_extra(f"the {module.partition('.')[0]} package", extra)) from None


def missing_extra(what: str, extra: str) -> str:
    return (
        f"That needs {what}, from the `{extra}` extra. Install nat-lightning again with it: "
        f"in a checkout, pip install '.[{extra}]'"
    )

"""How every command ends: one message and a non-zero exit for a fault that the user can fix."""

import os
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from nat_lightning.errors import Interrupted, TranslationWarning, UserError
from nat_lightning.progress import say


@contextmanager
def reporting_errors() -> Iterator[None]:
    """Turn a user's fault, a signal or a closed pipe into an exit without a traceback."""
    _show_our_warnings_plainly()
    try:
        yield
    except BrokenPipeError:
        # The reader has gone, as `head` does. Python would complain again when it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(128 + signal.SIGPIPE)
    except (UserError, OSError) as fault:
        sys.exit(f"error: {describe(fault)}")
    except Interrupted as stop:
        say(str(stop))
        sys.exit(stop.exit_status)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


def describe(fault: BaseException) -> str:
    """Return an exception's message, with the file that an `OSError` names."""
    if isinstance(fault, OSError) and fault.strerror:
        return f"{fault.filename}: {fault.strerror}." if fault.filename else f"{fault.strerror}."
    return str(fault).strip()


def _show_our_warnings_plainly() -> None:
    usual, shown = warnings.showwarning, set()

    def show(message: Warning | str, category: type[Warning], *rest: Any, **named: Any) -> None:
        if category is not TranslationWarning:
            usual(message, category, *rest, **named)
        elif str(message) not in shown:
            shown.add(str(message))
            say(f"warning: {message}")

    warnings.showwarning = show

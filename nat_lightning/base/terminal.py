"""What a command shows on the terminal: notes, progress, and one message when it fails."""

from __future__ import annotations

import logging
import os
import signal
import sys
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from nat_lightning.base.errors import Interrupted, TranslationWarning, UserError

_SECONDS_BETWEEN_LINES = 10
# Warnings and log lines wait here until there is a file to copy them to.
_notes: deque[str] = deque(maxlen=100)
_note_takers: list[Callable[[str], None]] = [_notes.append]


def say(message: str) -> None:
    """Print a line on standard error, so that standard output holds only results."""
    print(message, file=sys.stderr, flush=True)
    if message.startswith("warning: "):
        keep_note(message)


def keep_note(note: str) -> None:
    """Keep a line for the log file, without showing it."""
    _note_takers[-1](note)


def take_notes() -> list[str]:
    """Remove and return the lines that no log file has had yet."""
    return [_notes.popleft() for _ in range(len(_notes))]


@contextmanager
def copying_notes(write: Callable[[str], None]) -> Iterator[None]:
    """Give `write` the warnings and log lines so far, and those of the block."""
    for note in take_notes():
        write(note)
    _note_takers.append(write)
    try:
        yield
    finally:
        _note_takers.pop()


class _LogLines(logging.Handler):
    """Shows what plug-ins and libraries log, as we show our own lines."""

    def emit(self, record: logging.LogRecord) -> None:
        level = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        line = f"{level}{record.name}: {self.format(record)}"
        print(line, file=sys.stderr, flush=True)
        keep_note(line)


_LOG_LINES = _LogLines()


class ProgressBar:
    """Shows progress and the time left while it is open. `done` is where resumed work starts."""

    def __init__(self, label: str, total: int | None, done: int = 0) -> None:
        # Imported here, so that the small install and nat-translate's start do without them.
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TextColumn

        self._label, self._total, self._done_at_start = label, total, done
        self._started = self._last_line = time.monotonic()
        console = Console(stderr=True)
        self._bar = Progress(
            TextColumn(label, markup=False),
            BarColumn(bar_width=12),
            TextColumn("{task.description}", markup=False),
            console=console,
            refresh_per_second=2,
            disable=not console.is_terminal,
        )
        self._task = self._bar.add_task("", total=total, completed=done)

    def __enter__(self) -> ProgressBar:
        if not self._bar.disable:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def update(self, done: int, detail: str = "") -> None:
        now = time.monotonic()
        parts = [f"{done:,}" if self._total is None else f"{done:,}/{self._total:,}", detail]
        if self._total is not None and done > self._done_at_start:
            pace = (now - self._started) / (done - self._done_at_start)
            parts.append(f"{timedelta(seconds=round(pace * (self._total - done)))} left")
        text = "  ".join(filter(None, parts))
        self._bar.update(self._task, completed=done, description=text)
        is_due = now - self._last_line > _SECONDS_BETWEEN_LINES or done == self._total
        if self._bar.disable and is_due:
            self._last_line = now
            say(f"{self._label} {text}")


@contextmanager
def reporting_errors() -> Iterator[None]:
    """Turn a user's fault, a signal or a closed pipe into an exit without a traceback."""
    show_notes()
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


def show_notes() -> None:
    """Show log lines, and each of our warnings once as a plain line."""
    logging.getLogger().addHandler(_LOG_LINES)
    usual, shown = getattr(warnings.showwarning, "usual", warnings.showwarning), set()

    def show(message: Warning | str, category: type[Warning], *rest: Any, **named: Any) -> None:
        if category is not TranslationWarning:
            usual(message, category, *rest, **named)
            keep_note(f"warning: {category.__name__}: {message}")
        elif str(message) not in shown:
            shown.add(str(message))
            say(f"warning: {message}")

    show.usual = usual  # type: ignore[attr-defined]  # so that a second call does not wrap it again
    warnings.showwarning = show

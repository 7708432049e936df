"""The terminal: results on standard output, progress and logs on standard error."""

import io
import json
import logging
import os
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, TextIO

import msgspec
from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from skewlight.schema.clock import SYSTEM_CLOCK
from skewlight.schema.times import format_time

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")
_PROGRESS_LINE_SECONDS = 5


@cache
def _stderr() -> TextIO:
    """A copy of the descriptor, which stays open while a framework's start-up is silenced."""
    return os.fdopen(os.dup(2), "w", buffering=1, errors="backslashreplace")


@cache
def _error_console() -> Console:
    return Console(file=_stderr())


def _text(value: Any, style: str = "") -> Text:
    """A value as plain text. Ids and values come from outside, so markup has no effect."""
    return value if isinstance(value, Text) else Text(_CONTROL.sub("\ufffd", str(value)), style)


@cache
def _console() -> Console:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    return Console(highlight=False, width=None if sys.stdout.isatty() else 110)


def say(message: str = "", style: str = "") -> None:
    _console().print(_text(message, style), soft_wrap=not sys.stdout.isatty())


def show_table(
    headers: Sequence[str], rows: Iterable[Sequence[Any]], right: Sequence[int] = ()
) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, header in enumerate(headers):
        table.add_column(header, justify="right" if index in right else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(_text, row))
    _console().print(table)


def print_json(objects: Iterable[Any]) -> None:
    for item in objects:
        sys.stdout.buffer.write(msgspec.json.encode(item) + b"\n")
    sys.stdout.buffer.flush()


@contextmanager
def progress_bar() -> Iterator[Callable[[str, float | None], None]]:
    """Yields a function of a stage's name and the share done. Shown only on a terminal."""
    description = TextColumn("{task.description}", markup=False)
    columns = description, BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    console = _error_console()
    hidden = not console.is_terminal
    with Progress(
        *columns,
        console=console,
        transient=True,
        disable=hidden,
        redirect_stdout=False,
        redirect_stderr=False,
    ) as bar:
        task = bar.add_task("Starting", total=None)
        # The total is a little over 1, because rich stops its timer when a task is complete.
        yield lambda stage, share: bar.update(
            task, description=stage, total=None if share is None else 1.001, completed=share
        )


def progress_in_log() -> Callable[[str, float | None], None]:
    """Like `progress_bar`, for a scheduler's log: a line now and then, and none for a short run."""
    next_line = SYSTEM_CLOCK.monotonic() + _PROGRESS_LINE_SECONDS

    def show(stage: str, share: float | None) -> None:
        nonlocal next_line
        if SYSTEM_CLOCK.monotonic() >= next_line:
            next_line = SYSTEM_CLOCK.monotonic() + _PROGRESS_LINE_SECONDS
            done = "" if share is None else f"{share:.0%} of the input: "
            logging.getLogger("skewlight").info("%s%s.", done, stage)

    return show


class _AboveProgress(logging.Handler):
    """Prints through the progress bar's console, which moves the bar out of the way."""

    def emit(self, record: logging.LogRecord) -> None:
        _error_console().print(_text(self.format(record)), soft_wrap=True)


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": format_time(record.created),
            "level": record.levelname.lower(),
            "role": record.threadName,
        }
        return json.dumps(line | {"logger": record.name, "message": record.getMessage()})


def start_logging(as_json: bool) -> None:
    handler = _AboveProgress() if _stderr().isatty() else logging.StreamHandler(_stderr())
    plain = logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%H:%M:%SZ")
    plain.converter = time.gmtime
    handler.setFormatter(_JsonLines() if as_json else plain)
    logging.basicConfig(level=logging.ERROR, handlers=[handler], force=True)
    logging.getLogger("skewlight").setLevel(logging.INFO)
    # Apprise quotes URLs, which hold secrets.
    logging.getLogger("apprise").disabled = True

"""A long run shows how far it has come, on a terminal and in a scheduler's log."""

import io
import logging

from rich.console import Console

from skewlight.cli import console
from tests.support.clock import ShiftedClock


def test_a_log_gets_a_line_now_and_then(monkeypatch, caplog):
    clock = ShiftedClock()
    monkeypatch.setattr(console, "SYSTEM_CLOCK", clock)
    caplog.set_level(logging.INFO, "skewlight")
    show = console.progress_in_log()
    for share in 0.25, 0.5, None:
        show("too soon", share)
        clock.advance(6)
        show("12 events read", share)
    assert caplog.messages == [
        "25% of the input: 12 events read.",
        "50% of the input: 12 events read.",
        "12 events read.",
    ]


def test_a_terminal_gets_a_bar_with_or_without_a_share(monkeypatch):
    terminal = Console(file=io.StringIO(), force_terminal=True, force_interactive=True, width=100)
    monkeypatch.setattr(console, "_error_console", lambda: terminal)
    with console.progress_bar() as show:
        show("10 events read", None)
        show("[12] events read", 0.5)
    printed = terminal.file.getvalue()
    assert "[12] events read" in printed
    assert "50%" in printed

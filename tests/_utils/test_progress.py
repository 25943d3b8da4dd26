"""Progress messages and the handlers that receive them."""

import io
import logging
from itertools import count
from logging.handlers import QueueHandler
from queue import Queue

from tastemap._utils import progress
from tastemap._utils.progress import TerminalHandler, install_handler, log_stage, track


def test_long_loop_logs_percentage_and_remaining_time(monkeypatch, capsys):
    monkeypatch.setattr(progress, "monotonic", count(0, 15).__next__)
    with install_handler(TerminalHandler()):
        assert list(track(range(10), 10, "Pass")) == list(range(10))
    messages = capsys.readouterr().err.splitlines()
    assert len(messages) == 4
    assert messages[0].strip() == "Pass: 20% done, about 2 min left"
    assert messages[-1].endswith("80% done, about 30 s left")


def test_nothing_is_written_after_the_handler_is_removed(capsys):
    with install_handler(TerminalHandler()):
        pass
    with log_stage("Scoring"):
        pass
    assert not capsys.readouterr().err


def test_outermost_handler_receives_the_records(capsys):
    with install_handler(logging.NullHandler()), install_handler(TerminalHandler()):
        progress.logger.warning("hidden")
    assert not capsys.readouterr().err


def test_stage_logs_only_its_duration_to_a_pipe(monkeypatch, capsys):
    monkeypatch.setattr(progress, "monotonic", count(0, 2).__next__)
    with install_handler(TerminalHandler()), log_stage("Scoring", 3):
        pass
    assert capsys.readouterr().err.split() == ["Scoring", "2.0", "s"]


def test_stage_draws_a_bar_without_markup_on_a_terminal(monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr("sys.stderr", terminal)
    monkeypatch.setenv("TERM", "xterm")
    with install_handler(TerminalHandler()), log_stage("[/bold]", 3) as stage:
        assert list(stage.track("abc")) == ["a", "b", "c"]
    assert "3/3" in terminal.getvalue()
    assert "[/bold]" in terminal.getvalue()


def test_only_a_slow_block_logs_its_message(monkeypatch):
    records = Queue()
    with install_handler(QueueHandler(records)):
        with progress.log_if_slow("fast"):
            pass
        monkeypatch.setattr(progress, "LOG_INTERVAL_SECONDS", 0)
        with progress.log_if_slow("slow"):
            assert records.get(timeout=30).getMessage() == "slow"
    assert records.empty()

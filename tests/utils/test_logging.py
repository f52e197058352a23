"""Status messages and progress bars."""

import io
import itertools
import logging
import subprocess
import sys

import pytest
from rich.console import Console

from zoo.utils import distributed, progress
from zoo.utils.logging import log_to_stderr, suppress_status

logger = logging.getLogger("zoo.example")


@pytest.fixture
def terminal(monkeypatch):
    """The text stream of a simulated terminal that progress bars draw on."""
    stream = io.StringIO()
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(progress, "_console", Console(file=stream, force_terminal=True))
    return stream


@pytest.mark.parametrize(
    ("setup", "expected"),
    [
        ("import zoo", "status\n"),
        ("logging.basicConfig(format='app %(message)s'); import zoo", "app status\n"),
        ("import zoo; logging.basicConfig(format='app %(message)s')", "app status\n"),
        ("import zoo; logging.getLogger('zoo').addHandler(logging.StreamHandler())", "status\n"),
        ("logging.getLogger('zoo').setLevel('WARNING'); import zoo", ""),
    ],
    ids=["unconfigured", "configured-before", "configured-after", "own-handler", "raised-level"],
)
def test_status_is_written_once_in_a_new_process(setup, expected):
    code = f"import logging; {setup}; logging.getLogger('zoo.example').info('status')"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("", expected)


def test_import_loads_no_heavy_library():
    code = "import sys, zoo; print({'torch', 'rich', 'pydantic', 'numpy'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_cli_logging_escapes_control_characters_and_restores_propagation(capsys):
    with log_to_stderr():
        logger.info("a\x1b[2J %s\nb", "[bold]")
    assert logging.getLogger("zoo").propagate
    logger.info("This goes only to pytest's handlers.")
    assert capsys.readouterr().err == "a\\x1b[2J [bold]\nb\n"


def test_suppress_status_hides_everything_below_errors(caplog):
    with suppress_status():
        logger.info("hidden")
        with suppress_status(False):
            logger.warning("hidden")
        logger.error("error")
    with suppress_status(False):
        logger.info("restored")
    assert caplog.messages == ["error", "restored"]


@pytest.mark.parametrize(("rank", "expected"), [(0, ["status"]), (1, [])])
def test_only_rank_zero_logs_status(rank, expected, caplog, monkeypatch):
    monkeypatch.setattr(distributed, "get_rank", lambda: rank)
    with distributed.join_process_group():
        logger.warning("status")
    assert caplog.messages == expected


def test_status_is_printed_through_an_active_progress_bar(terminal, capsys):
    with log_to_stderr():
        for item in progress.track_progress("a", 1, "Encoding"):
            logger.info("item %s", item)
    assert "Encoding" in terminal.getvalue()
    assert "item a\n" in terminal.getvalue()
    assert capsys.readouterr().err == ""


def test_raising_the_log_level_hides_progress_bars(terminal, caplog):
    caplog.set_level(logging.WARNING, logger="zoo")
    assert list(progress.track_progress("ab", 2, "Encoding")) == ["a", "b"]
    assert terminal.getvalue() == ""


def test_progress_without_a_terminal_logs_the_remaining_time(caplog, monkeypatch):
    class Clock:
        monotonic = itertools.count(0, 20).__next__

    monkeypatch.setattr(progress, "_console", Console(file=io.StringIO(), force_terminal=False))
    monkeypatch.setattr(progress, "time", Clock)
    assert list(progress.track_progress(range(5), 5, "Encoding")) == [0, 1, 2, 3, 4]
    assert caplog.messages == ["Encoding: 2/5, 0:01:00 left", "Encoding: 4/5, 0:00:20 left"]

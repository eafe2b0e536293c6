import io
import sys

from gpu_warden.cli.progress import progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_a_terminal_sees_the_count(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    with progress("Reading") as advance:
        advance(0, 40)
        advance(7, 0)
    assert "Reading: 7 of 40" in terminal.getvalue()


def test_a_pipe_sees_nothing(capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    with progress("Reading") as advance:
        advance(7, 40)
    assert tuple(capsys.readouterr()) == ("", "")

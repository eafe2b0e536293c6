import io
import sys
from contextlib import suppress

from gpu_warden.cli.render.progress import Progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_a_terminal_sees_the_count(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    with Progress("Reading") as progress:
        progress.advance(0, 40)
        progress.advance(7, 0)
    assert "Reading: 7 of 40" in terminal.getvalue()


def test_nothing_is_drawn_while_any_sign_in_may_ask_for_a_code(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    with Progress("Reading", sign_ins=2) as progress:
        with suppress(OSError), progress.signing_in():
            raise OSError
        with progress.signing_in():
            progress.advance(1)
            assert terminal.getvalue() == ""
        assert "Reading" in terminal.getvalue()


def test_a_pipe_sees_nothing(capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    with Progress("Reading") as progress:
        progress.advance(7, 40)
    assert tuple(capsys.readouterr()) == ("", "")

import io
import json
import sys
from typing import NamedTuple

import pytest

from gpu_warden.cli.main import main


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def data(self):
        return json.loads(self.out)

    def refused(self, words):
        """With one line that says why."""
        return self.status == 1 and len(self.err.splitlines()) == 1 and words in self.err


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, stdin=""):
        monkeypatch.setattr(sys, "argv", ["gpu-warden", *map(str, arguments)])
        monkeypatch.setattr(sys, "stdin", io.StringIO(stdin))
        with pytest.raises(SystemExit) as ending:
            main()
        return Result(ending.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture
def narrow(monkeypatch):
    """Output is laid out as for a terminal of 80 columns."""
    monkeypatch.setattr("gpu_warden.cli.render.output.PIPED_WIDTH", 80)

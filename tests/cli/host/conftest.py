import pytest


@pytest.fixture
def out(tmp_path, monkeypatch):
    """The saved folder. Its parent is the working folder, and holds the home folder too."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    (tmp_path / "out").mkdir()
    return tmp_path / "out"

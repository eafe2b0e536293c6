"""A note on this host that its folder is whole, and newer than what S3 has."""

import json
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from .saving import Saver
from .watching import Watch


def note_left_whole(saver: Saver) -> None:
    """For a run that ended between two checkpoints, with work that S3 does not have."""
    with suppress(OSError, RuntimeError):  # without a home, its files are set aside instead
        _note(saver).parent.mkdir(parents=True, exist_ok=True)
        _note(saver).write_text(json.dumps(_fingerprint(saver)))


def was_left_whole(saver: Saver) -> bool:
    with suppress(OSError, RuntimeError, ValueError):
        (was, old_logs), (now, logs) = json.loads(_note(saver).read_text()), _fingerprint(saver)
        return was == now and all(logs.get(name, -1) >= size for name, size in old_logs.items())
    return False


def _note(saver: Saver) -> Path:
    return Path.home() / ".cache/gpu-warden" / sha256(ascii(saver.upload).encode()).hexdigest()


def _fingerprint(saver: Saver) -> tuple[str, dict[str, int]]:
    """Logs may grow between two runs, so their sizes come apart."""
    watch = Watch(saver.upload.source)
    files = {name: (file.version, file.stamp) for name, file in watch.files.items() if name not in watch.logs}
    digest = sha256(json.dumps([saver.rounds.whole[-1:], files], sort_keys=True).encode()).hexdigest()
    return digest, {name: watch.files[name].size for name in watch.logs}

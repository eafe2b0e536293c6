"""The Lambda bundle: the package, its locked dependencies and the settings. It is built by uv, without Docker."""

import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from uv import find_uv_bin

import gpu_warden
from gpu_warden.store.settings_file import BUNDLED

SETTINGS_NAME = "gpu-warden.toml"


class Platform(NamedTuple):
    python: str = "3.13"
    machine: str = "aarch64"


def build(target: Path, settings: str, platform: Platform, calendars: str = "{}") -> None:
    wheels = ["--python-platform", f"{platform.machine}-manylinux2014", "--python-version", platform.python]
    requirements = ["-r", str(Path(__file__).with_name("requirements.txt")), "--require-hashes", "--no-deps"]
    install = ["pip", "install", "--quiet", "--python", sys.executable, "--only-binary", ":all:", "--link-mode", "copy"]
    subprocess.run([find_uv_bin(), *install, *wheels, *requirements, "--target", target], check=True)
    # Scripts name this machine's interpreter, and would change the asset's hash from one checkout to the next.
    shutil.rmtree(target / "bin", ignore_errors=True)
    for record in target.glob("*.dist-info/RECORD"):
        record.unlink()
    unneeded = shutil.ignore_patterns("__pycache__", "cli", "demo", "simulator")
    shutil.copytree(Path(gpu_warden.__file__).parent, target / "gpu_warden", ignore=unneeded)
    (target / SETTINGS_NAME).write_text(settings, encoding="utf-8")
    (target / BUNDLED).write_text(calendars, encoding="utf-8")
    _precompile(target, platform.python)


@cache
def built(settings: str, platform: Platform, calendars: str) -> TemporaryDirectory[str]:
    """One build serves every stack of an app."""
    folder = TemporaryDirectory(prefix="gpu-warden-bundle-")
    build(Path(folder.name), settings, platform, calendars)
    return folder


def _precompile(target: Path, version: str) -> None:
    """Lambda cannot keep bytecode, so without this every cold start compiles the dependencies again."""
    found = subprocess.run([find_uv_bin(), "python", "find", "--no-project", version], capture_output=True, text=True)
    if found.returncode:
        advice = f"`uv python install {version}`"
        print(f"No Python {version} here, so the bundle is not precompiled: {advice}.", file=sys.stderr)
        return
    options = ["-q", "-j0", "--invalidation-mode", "unchecked-hash", "-s", str(target), "-p", "/var/task"]
    subprocess.run([found.stdout.strip(), "-m", "compileall", *options, target], check=True)

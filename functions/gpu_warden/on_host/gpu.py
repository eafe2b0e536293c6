"""A short, dense sample of the GPUs and their video engines."""

from __future__ import annotations

import shutil
import subprocess

from .system import Unseen

GPU_SAMPLES = 6  # a second apart
DRIVER_SECONDS = 15
_ENGINES = {"sm": "a GPU", "enc": "a GPU's video encoder", "dec": "a GPU's video decoder"}


def gpu_work(gpu_percent: float) -> list[str]:
    if not shutil.which("nvidia-smi"):
        return []
    command = ["nvidia-smi", "dmon", "-s", "u", "-c", str(GPU_SAMPLES)]
    sampled = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=DRIVER_SECONDS)
    samples = _samples(sampled.stdout)
    if not samples:
        raise Unseen("nvidia-smi gave no sample of the GPUs")
    reasons = []
    for column, engine in _ENGINES.items():
        peak = max((int(sample[column]) for sample in samples if sample.get(column, "").isdigit()), default=0)
        if peak >= (gpu_percent if column == "sm" else 1):
            reasons.append(f"{engine} is at {peak}%")
    # A dash under `enc` or `dec` only says that the card has no such engine.
    if not reasons and not all(sample.get("sm", "").isdigit() for sample in samples):
        raise Unseen("nvidia-smi does not show how busy every GPU is, as happens with MIG")
    return reasons


def _samples(output: str) -> list[dict[str, str]]:
    """Without each card's first. A card that has no persistence mode reports its own waking as use."""
    names: list[str] = []
    woken = set()
    samples = []
    for line in output.splitlines():
        if line.startswith("#"):
            names = names or line[1:].split()
            continue
        sample = dict(zip(names, line.split()))
        if sample.get("gpu") in woken:
            samples.append(sample)
        woken.add(sample.get("gpu"))
    return samples

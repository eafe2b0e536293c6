"""A short, dense sample of the host's GPUs, CPU, network and disks. EC2's own readings come 8 to 15 minutes late."""

from __future__ import annotations

import os
import shutil
import subprocess
import time
from pathlib import Path

from ..system import ROOT, Process, Unseen, text_of

LOAD_SECONDS = 4
SECTOR_BYTES = 512
GPU_SAMPLES = 6  # a second apart
DRIVER_SECONDS = 15
_ENGINES = {"sm": "a GPU", "enc": "a GPU's video encoder", "dec": "a GPU's video decoder"}


def sample_load() -> dict[str, float | None]:
    """Returns each mean rate, in the unit of its threshold. What cannot be read is None."""
    counters = {"cpu_cores": _cpu_seconds, "network_mb_per_s": _network_megabytes, "disk_mb_per_s": _disk_megabytes}
    began = time.monotonic()
    before = {name: counter() for name, counter in counters.items()}
    time.sleep(LOAD_SECONDS if any(count is not None for count in before.values()) else 0)
    seconds = time.monotonic() - began
    return {name: _rate(before[name], counter(), seconds) for name, counter in counters.items()}


def _rate(before: float | None, after: float | None, seconds: float) -> float | None:
    return None if before is None or after is None else round(max(0, after - before) / seconds, 3)


def _cpu_seconds() -> float | None:
    """Leaves out idle time, waiting for disks, and the check's own work, which includes its `nvidia-smi`."""
    ticks = [int(word) for word in text_of(ROOT / "proc/stat").partition("\n")[0].split()[1:]]
    if not ticks:
        return None
    children = (child for listing in Path("/proc/self/task").glob("*/children") for child in text_of(listing).split())
    own = sum(os.times()[:4]) + sum(Process(Path("/proc", child)).cpu_seconds() for child in children)
    return sum(ticks[:3] + ticks[5:7]) / os.sysconf("SC_CLK_TCK") - own


def _network_megabytes() -> float | None:
    """Loopback, bridges and tunnels have no `device`. What passes through them is local, or is counted on a card."""
    rows = [line.replace(":", " ").split() for line in text_of(ROOT / "proc/net/dev").splitlines()[2:]]
    cards = [row for row in rows if (ROOT / "sys/class/net" / row[0] / "device").exists()]
    counted = cards or [row for row in rows if row[0] != "lo"]
    return sum(int(row[1]) + int(row[9]) for row in counted) / 1e6 if counted else None


def _disk_megabytes() -> float | None:
    """Counts whole disks only, or partitions and LVM would count each byte again."""
    rows = [line.split() for line in text_of(ROOT / "proc/diskstats").splitlines()]
    disks = [row for row in rows if (ROOT / "sys/block" / row[2] / "device").exists()]
    return sum(int(row[5]) + int(row[9]) for row in disks) * SECTOR_BYTES / 1e6 if disks else None


def gpu_work(gpu_percent: float) -> list[str]:
    if not shutil.which("nvidia-smi"):
        return []
    samples = _samples(_nvidia_smi("dmon", "-s", "u", "-c", str(GPU_SAMPLES)).stdout)
    if not samples:
        raise Unseen("nvidia-smi gave no sample of the GPUs")
    reasons = []
    for column, engine in _ENGINES.items():
        peak = max((int(sample[column]) for sample in samples if sample.get(column, "").isdigit()), default=0)
        if peak >= (gpu_percent if column == "sm" else 1):
            reasons.append(f"{engine} is at {peak}%")
    # A dash under `enc` or `dec` only says that the card has no such engine.
    if not reasons and not all(sample.get("sm", "").isdigit() for sample in samples):
        return _held_under_mig()
    return reasons


def _held_under_mig() -> list[str]:
    """A split card reads the same at rest and at full load, so any process on it may be working."""
    if "Enabled" not in _nvidia_smi("--query-gpu=mig.mode.current", "--format=csv,noheader").stdout:
        raise Unseen("nvidia-smi does not show how busy every GPU is")
    listed = _nvidia_smi("--query-compute-apps=pid", "--format=csv,noheader")
    if listed.returncode:
        raise Unseen("nvidia-smi did not list the processes on its MIG cards")
    return ["a process holds a MIG card"] if listed.stdout.strip() else []


def _nvidia_smi(*arguments: str) -> subprocess.CompletedProcess[str]:
    command = ["nvidia-smi", *arguments]
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=DRIVER_SECONDS)


def _samples(output: str) -> list[dict[str, str]]:
    """Leaves out each card's first sample. A card that has no persistence mode reports its own waking as use."""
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

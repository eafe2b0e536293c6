"""`host-check`: running the stack's check by hand, and showing its answer."""

import os
import sys

from gpu_warden.core.refused import Refused
from gpu_warden.core.settings import Settings
from gpu_warden.core.units import SECOND, format_duration
from gpu_warden.on_host.check import Check
from gpu_warden.on_host.sizes import format_bytes
from gpu_warden.on_host.system import all_processes

from ..render.data import print_json
from ..render.output import say


def show_host_check(settings: Settings, as_json: bool) -> None:
    if sys.platform != "linux":
        raise Refused("Run this on the GPU host itself. It works on Linux only.")
    check = Check(all_processes(), gpu_percent=settings.idle.gpu_percent, skip=settings.host_check.save_skip)
    answer = check.run()
    if as_json:
        print_json(answer)
        return
    ago = answer["input_seconds_ago"]
    size = answer["local_bytes"]
    say(f"Last input:   {_when(ago)}")
    say(f"Busy:         {'; '.join(answer['busy']) or 'no'}")
    say(f"CPU:          {_rate(answer.get('cpu_cores'), 'cores')}")
    say(f"Network:      {_rate(answer.get('network_mb_per_s'), 'MB/s')}")
    say(f"Disk:         {_rate(answer.get('disk_mb_per_s'), 'MB/s')}")
    say(f"Connections:  {answer['connections']}")
    say(f"Local NVMe:   {format_bytes(size) if size is not None else 'unknown: ' + answer['local_unknown']}")
    for what in answer["unseen"]:
        say(f"Not seen:     {what}", "yellow")
    if os.geteuid():
        say("The stack's own check runs as root, and also sees other users' notebooks and files.", "dim")


def _rate(mean: float | None, unit: str) -> str:
    return "unknown" if mean is None else f"{mean:.2f} {unit}"


def _when(seconds_ago: int | None) -> str:
    if seconds_ago is None:
        return "none"
    return "just now" if seconds_ago < 60 else f"{format_duration(seconds_ago * SECOND)} ago"

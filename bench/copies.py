"""Copies of local disks: the documents' own scripts against MinIO, and a fleet that starts all at once."""

import json
import os
import resource
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from gpu_warden.aws.names import RESTORE_DOCUMENT
from gpu_warden.clock import now
from gpu_warden.core.units import MINUTE
from gpu_warden.simulator.services.hosts.machine import TRAINING, Inside
from gpu_warden.simulator.switchboard import Call

from .fleet import Figures, account

BLOCK = 10**7


def large_file(disk: Path) -> None:
    with (disk / "model").open("wb") as file:
        file.writelines(os.urandom(BLOCK) for _ in range(400))


def small_files(disk: Path) -> None:
    for folder in (disk / f"class-{number}" for number in range(1000)):
        folder.mkdir()
        for number in range(500):
            (folder / f"{number}.jpg").write_bytes(os.urandom(2000))


def round_trip(fill: Callable[[Path], None]) -> Figures:
    """Plain tar writes to a file on the same disk, and reads from it. It neither encrypts nor uploads."""
    from tests.infra.conftest import synthesized
    from tests.infra.on_host.machine import NEXT_BOOT, Machine, erase
    from tests.loopback_host import ROLE_KEYS, LoopbackHost
    from tests.minio import minio

    figures: Figures = {}

    def timed(name: str, work: Callable[[], object]) -> None:
        os.sync()
        began = time.perf_counter()
        answer = work()
        figures[f"{name}, s"] = round(time.perf_counter() - began, 1)
        assert not (isinstance(answer, dict) and answer.get("error")), answer

    with TemporaryDirectory() as name, minio(folder := Path(name)) as (url, keys), LoopbackHost(s3_port=0) as host:
        host.metadata[ROLE_KEYS] = json.dumps(keys)
        machine = Machine(folder / "machine", synthesized(folder, ""))
        machine.variables = {"AWS_ENDPOINT_URL": url, "AWS_EC2_METADATA_SERVICE_ENDPOINT": host.url}
        machine.variables["AWS_EC2_METADATA_DISABLED"] = "false"
        disk = machine.mount(folder / "nvme", machine.disk("nvme1n1"))
        fill(disk)
        timed("check", machine.check)
        figures["can be compared"] = bool(json.loads(machine.printed)["local_fingerprint"])
        timed("tar -c", lambda: subprocess.check_call(["tar", "-cf", folder / "plain.tar", "-C", disk, "."]))
        timed("save", machine.save)
        erase(disk)
        timed("restore", machine.restore)
        timed("save, unchanged", lambda: machine.save(NEXT_BOOT))
        figures["sent again"] = json.loads(machine.printed)["sent_bytes"]
        erase(disk)
        timed("tar -x", lambda: subprocess.check_call(["tar", "-xf", folder / "plain.tar", "-C", disk]))
        return figures | {"peak MB": resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024}


def restoring(count: int) -> Figures:
    """Somebody starts them all in the same second, with 50 ms a call. Events are lost, so only sweeps notice."""
    with account() as aws:
        hosts = [aws.host(busy_until=-100, inside=Inside(local_bytes=10**11)) for _ in range(count)]
        aws.run(60)
        assert all(host.state == "stopped" for host in hosts)
        started = now()
        for host in hosts:
            host.become("running", started)
            host.work(TRAINING, started)
        calls: list[Call] = []
        aws.calls.before += [calls.append, lambda _: time.sleep(0.05)]
        aws.run(90)
        sent = [(aws.run_command.on(host, RESTORE_DOCUMENT)[0].sent - started) / MINUTE for host in hosts]
        return {
            "back": sum(bool(host.inside and host.inside.local_bytes) for host in hosts),
            "begun after, median minutes": round(median(sent), 1),
            "begun after, most minutes": round(max(sent), 1),
            "commands": sum(call.operation == "SendCommand" for call in calls),
            "calls in half an hour": len(calls),
            "Slack messages": sum(post.at >= started for post in aws.slack.posts),
        }

"""A real Prometheus on 127.0.0.1, filled through remote write."""

import struct
from contextlib import contextmanager
from functools import cache

import httpx2

from gpu_warden.core.units import MINUTE
from tests.kubernetes.control_plane import HOST, program, soon
from tests.programs import free_port, running

BATCH_SECONDS = 1800  # it refuses a sample that is an hour older than its newest
SERIES_A_REQUEST = 2000


class Prometheus:
    def __init__(self, url):
        self.url = url
        self._series = []

    def add(self, name, labels, start, end, value, every=MINUTE):
        """`value` is a number, or a function of the minutes before `end`. Where that gives None, there is a gap."""
        self._series.append((_labels({"__name__": name, **labels}), _samples(start, end, value, every)))

    def gpu(self, namespace, pod, start, end, percent, card=0, exported=False, **more):
        labels = {"namespace": namespace, "pod": pod, "container": "main"}
        if exported:
            labels = {f"exported_{key}": text for key, text in labels.items()} | {"namespace": "gpu", "pod": "dcgm-1"}
        labels |= {"gpu": str(card), "UUID": f"GPU-{namespace}-{pod}-{card}"} | more
        self.add("DCGM_FI_DEV_GPU_UTIL", labels, start, end, percent)
        return labels

    def counter(self, name, labels, start, end, per_second):
        self.add(name, labels, start, end, _rising((end - start) / MINUTE, per_second))

    def cadvisor(self, namespace, pod, start, end, cores=0.02, network=0, disk=0, **more):
        """`network` and `disk` are bytes a second. None leaves that metric out."""
        sandbox = {"namespace": namespace, "pod": pod, **more}
        main = {"container": "main", **sandbox}
        for names, labels, rate in (
            (["cpu_usage_seconds"], main, cores),
            (["network_receive_bytes", "network_transmit_bytes"], sandbox | {"interface": "eth0"}, network),
            (["fs_reads_bytes", "fs_writes_bytes"], main | {"device": "/dev/nvme0n1"}, disk),
        ):
            for name in names if rate is not None else ():
                self.counter(f"container_{name}_total", labels, start, end, rate / len(names))

    def store(self):
        """Once for each test, since nothing older can follow."""
        for batch in sorted({batch for _, samples in self._series for batch in samples}):
            series = [_field(1, labels + samples[batch]) for labels, samples in self._series if batch in samples]
            for first in range(0, len(series), SERIES_A_REQUEST):
                body = b"".join(series[first : first + SERIES_A_REQUEST])
                as_snappy = _varint(len(body)) + b"\xfc" + struct.pack("<I", len(body) - 1) + body  # one literal
                httpx2.post(
                    f"{self.url}/api/v1/write", content=as_snappy, timeout=60, trust_env=False
                ).raise_for_status()
        self._series = []

    def queries(self):
        lines = httpx2.get(f"{self.url}/metrics", trust_env=False).text.splitlines()
        counts = (
            line for line in lines if line.startswith("prometheus_http_requests_total") and "/api/v1/query" in line
        )
        return sum(int(count.split()[-1]) for count in counts)


@contextmanager
def prometheus(folder):
    address = f"{HOST}:{free_port()}"
    (folder / "prometheus.yml").touch()
    flags = [
        f"--web.listen-address={address}",
        "--web.enable-remote-write-receiver",
        "--storage.tsdb.retention.time=100y",
    ]
    with running([program("prometheus"), *flags], cwd=folder, env={}):
        soon(lambda: httpx2.get(f"http://{address}/-/ready", trust_env=False).is_success)
        yield Prometheus(f"http://{address}")


@cache
def _rising(minutes, per_second):
    return lambda ago: (minutes - ago) * 60 * per_second


@cache
def _samples(start, end, value, every):
    """In protobuf, by batch."""
    batches = {}
    for step in range((end - start) // every + 1):
        at = start + step * every
        if (number := value((end - at) / MINUTE) if callable(value) else value) is not None:
            sample = b"\x09" + struct.pack("<d", number) + b"\x10" + _varint(round(at.timestamp() * 1000))
            batch = at.timestamp() // BATCH_SECONDS
            batches[batch] = batches.get(batch, b"") + _field(2, sample)
    return batches


def _labels(labels):
    pairs = (_field(1, key.encode()) + _field(2, text.encode()) for key, text in sorted(labels.items()))
    return b"".join(_field(1, pair) for pair in pairs)


def _field(number, content):
    return bytes([number << 3 | 2]) + _varint(len(content)) + content


def _varint(number):
    low, rest = number & 127, number >> 7
    return bytes([low | 128]) + _varint(rest) if rest else bytes([low])

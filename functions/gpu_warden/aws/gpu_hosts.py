"""The hosts that have GPUs, opted in or not."""

from gpu_warden.core.facts.ec2 import Hardware, Host, Power

from .account import Account

GpuHost = tuple[Host, Hardware]


def gpu_hosts(account: Account, *, with_terminated: bool = False) -> list[GpuHost]:
    hosts = [host for host in account.instances.accelerated() if with_terminated or host.power is not Power.GONE]
    known = account.instance_types.hardware({host.type for host in hosts})
    return [(host, known[host.type]) for host in hosts if host.type in known and known[host.type].gpus]

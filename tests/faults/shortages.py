"""Shortages and changes of type, and a note of the types that each host's owner chose."""

from contextlib import suppress

from gpu_warden.core.refused import Refused
from gpu_warden.core.tags import FALLBACK_TYPES, NEXT_TYPE
from gpu_warden.kinds.host.resize.on_request import check_resize, resize

CANNOT_BOOT = "g5g.xlarge"
ACCEPTED = f"{CANNOT_BOOT}, g5.2xlarge, g6e.xlarge"
SHORTAGES = [(), ("g5.xlarge",), ("g5.xlarge", "g5.2xlarge"), ("g5.xlarge", "g5.2xlarge", "g6e.xlarge")]
CHOSEN = "g5.4xlarge"


class Shortages:
    def __init__(self, world):
        self.world = world
        self.aws = world.aws
        self.own = {}  # by host: what it should be whenever it rests
        self.opted_out = set()  # while a change was to come, which we then may not make

    def begin(self, short_of, is_at_once):
        self.aws.ec2.short_of = set(short_of)
        self.aws.ec2.is_short_at_once = is_at_once

    def resize(self, host, by_hand):
        """In the console, or with our command."""
        if by_hand and host.state == "stopped" and not host.spot:
            self.aws.ec2.resize(host, CHOSEN)
            self.own[host.id] = CHOSEN
        elif not by_hand and host.state != "terminated":
            with self.world.without_faults(), suppress(Refused):
                (listed,) = self.aws.deployment.instances.by_id([host.id])
                check_resize(self.aws.deployment, listed, CHOSEN)
                resize(self.aws.deployment, listed, CHOSEN)
                self.own[host.id] = CHOSEN

    def judge(self, request):
        host = self.aws.ec2.machines[request["InstanceId"]]
        new = request["InstanceType"]["Value"]
        own = self.own.setdefault(host.id, host.type)
        yield "1: it has not opted in", host.tags.get("gpu-warden") in ("dev", "training")
        yield "1: it could not boot as that type", new != CANNOT_BOOT
        if new != own and host.id not in self.opted_out:
            yield "1: nobody chose that type", new in host.tags.get(FALLBACK_TYPES, "")
            yield "11: its own type is not written down", host.tags.get(NEXT_TYPE, "").startswith(f"{own} ")

    def note_opt_outs(self):
        left = (host for host in self.world.hosts if host.tags.get("gpu-warden") not in ("dev", "training"))
        self.opted_out |= {host.id for host in left if self.own.get(host.id, host.type) != host.type}

    def check_each_has_its_own_type(self):
        stopped = [host for host in self.world.hosts if host.state == "stopped"]
        if any(NEXT_TYPE in host.tags for host in stopped):  # it may have stopped in the latest sweep
            self.world.sweep(handlers=["sweep"])
        for host in stopped:
            is_free = host.id not in {*self.opted_out, *self.world.damaged} and host.tags.get("team") != "trial"
            if host.state == "stopped" and is_free:
                assert host.type == self.own.get(host.id, host.type), f"promise 11: {host.id} is left as {host.type}"

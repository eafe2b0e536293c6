"""The fault machine's Auto Scaling groups: what people do to them, and the promises that bear on them."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from gpu_warden.clock import now
from gpu_warden.core.refused import Refused
from gpu_warden.core.resource import Resource
from gpu_warden.core.units import HOUR, MINUTE
from gpu_warden.kinds.group.starter import GroupWaker
from gpu_warden.simulator.services.base import minute_of
from gpu_warden.simulator.services.groups import ScalingGroup
from gpu_warden.simulator.services.hosts.machine import IDLE, TRAINING, Load
from tests.stories import HOURS, lose_record

MARKER = "gpu-warden:own-sizes"
WRITES = (
    "UpdateAutoScalingGroup",
    "CreateOrUpdateTags",
    "DeleteTags",
    "PutScheduledUpdateGroupAction",
    "DeleteScheduledAction",
)
LOADS = {"work": TRAINING, "rest": IDLE, "go blind": Load(gpu=None), "compute": Load(cores=3)}
ROLES = {"off": "off", "watch": "watch", "opt in": "inference"}
HOLDS = ("protect", "lock", "add a policy", "join a job", "hold its disk")
DOINGS = (*LOADS, *ROLES, *HOLDS, "free", "snooze", "ask", "resize", "replace", "lose its record", "lose its marker")
# Minutes of work that no reading could have shown yet:
GPU_LAG = 2
CPU_LAG = 13
WINDOW = 15


@dataclass(eq=False)
class Pool:
    group: ScalingGroup
    own: tuple[int, int]  # its minimum and desired capacity, as its owner last set them
    closes: datetime  # its hours close then each day, for two hours

    @property
    def id(self):
        return f"group/{self.group.name}"

    @property
    def is_closed(self):
        return (now() - self.closes) % (24 * HOUR) < 2 * HOUR


class Groups:
    def __init__(self, world):
        self.world = world
        self.all = []

    def launch(self, role, load=IDLE):
        """It has been so for an hour. Its hours close in a quarter of an hour."""
        closes = (now() + 15 * MINUTE).replace(second=0, microsecond=0)
        hours = {HOURS: f"daily {closes + 2 * HOUR:%H:%M}-{closes:%H:%M}"}
        group = self.world.aws.group(f"pool{len(self.all):03}", role, tags=hours, load=load)
        self.all.append(Pool(group, (group.minimum, group.desired), closes))
        return self.all[-1]

    def do(self, pool, what):
        aws, group = self.world.aws, pool.group
        if what in LOADS:
            group.load = IDLE
            for member in group.members if what == "rest" else group.members[:1]:
                member.work(LOADS[what], now() + MINUTE)
        elif what in ROLES:
            group.tags["gpu-warden"] = ROLES[what]
        elif what in (*HOLDS, "free"):
            self._hold(group, what)
        elif what == "snooze":
            self.world.snooze(pool.id)
        elif what == "ask":
            with self.world.without_faults(), suppress(Refused):
                aws.deployment.service(GroupWaker).wake(Resource(pool.id), now(), "A test")
        elif what == "resize":
            self.world.wait(1)
            pool.own = group.minimum, group.desired = 2, 3
            aws.auto_scaling.catch_up()
        elif what == "replace" and group.members:
            group.members[0].become("terminated", now())
            aws.auto_scaling.catch_up()
        elif what == "lose its record" and MARKER in group.tags:
            with self.world.without_faults():
                lose_record(aws, "group", pool.id)
            self.world.snoozes.pop(pool.id, None)
            self.world.lost.add(pool.id)
        elif what == "lose its marker" and (stop := self._stored_stop(pool)) and stop.confirmed:
            group.tags.pop(MARKER, None)

    def _hold(self, group, what):
        """Each hold ends the one before it."""
        group.policies = ["by-load"] if what == "add a policy" else []
        group.protected = {member.id for member in group.members[:1] if what == "protect"}
        for member in group.members:
            member.termination_protected = what == "lock"
            for key, value, by in (("job", "tune", "join a job"), ("local-disk", "hold", "hold its disk")):
                member.tags.pop(f"gpu-warden:{key}", None)
                member.tags |= {f"gpu-warden:{key}": value} if what == by else {}

    def _stored_stop(self, pool):
        with self.world.without_faults():
            record = self.world.aws.records("group").get(pool.id)
        return record and record.state.stop

    # What would be wrong, and whether all is well

    def judge(self, promises, call):
        request = call.request
        name = request.get("AutoScalingGroupName") or request["Tags"][0]["ResourceId"]
        pool = next(pool for pool in self.all if pool.group.name == name)
        group = pool.group
        if "ScheduledActionName" in request:
            yield "1: it is not our scheduled action", request["ScheduledActionName"] == "gpu-warden-opening"
            yield (
                "3: its scheduled action could terminate a member",
                not request.keys() & {"DesiredCapacity", "MaxSize"},
            )
            return
        if call.operation != "UpdateAutoScalingGroup":
            yield "1: it is not our tag", [tag["Key"] for tag in request["Tags"]] == [MARKER]
            if call.operation == "DeleteTags":
                yield "11: its marker goes before its sizes are back", group.sizes[:2] == pool.own
            else:
                yield "1: it has not opted in", group.tags.get("gpu-warden") == "inference"
            return
        yield "1: more than its sizes change", request.keys() <= {"AutoScalingGroupName", "MinSize", "DesiredCapacity"}
        sizes = request.get("MinSize", group.minimum), request.get("DesiredCapacity", group.desired)
        if sizes == (0, 0):
            yield from self._zero(promises, pool)
        else:
            yield "1: we did not take it to zero", not group.desired or group.minimum == group.desired == pool.own[1]
            yield "11: it does not get its own sizes", sizes == pool.own

    def _zero(self, promises, pool):
        group, members = pool.group, pool.group.members
        yield "1: it has not opted in", group.tags.get("gpu-warden") == "inference"
        yield "1: something else sizes it", not group.policies
        yield from promises.any_action(pool.id, group.tags, "stop")
        started = max(member.launched for member in members)
        yield from promises.warned(pool.id, "terminated with their disks", since=started)
        yield "3: it is inside its hours", pool.is_closed
        yield "11: its sizes are not on it", "min={} desired={} ".format(*pool.own) in group.tags.get(MARKER, "")
        yield "11: only we could bring it back", bool(group.one_time)
        for member in members:
            yield "6: a member is protected", not (member.id in group.protected or member.termination_protected)
            yield "6: a member keeps its disk", "gpu-warden:local-disk" not in member.tags
            yield "5: a member is in a job", "gpu-warden:job" not in member.tags
            loads = [member.load(minute_of(now()) - back) for back in range(WINDOW - 1)]
            yield "3: a member was not up for its window", all(loads)
            if all(loads):
                yield "5: a member's GPU worked", not any(load.gpu for load in loads[GPU_LAG:])
                yield "5: a member's CPU worked", not any(load.cores > 2 for load in loads[CPU_LAG:])
                blind = "".join("x" if load.gpu is None else " " for load in loads)
                yield "2: a member's GPU was unknown", "x" * 7 not in blind

    def check_step(self):
        for pool in self.all:
            has_way_back = pool.group.desired or MARKER in pool.group.tags or self._stored_stop(pool)
            assert has_way_back, f"promise 11: nothing says how to bring {pool.id} back"

    def check_looks_were_enough(self):
        """The last sweeps met no faults, so whatever is open or has opted out has its sizes."""
        for pool in self.all:
            if not pool.is_closed or pool.group.tags.get("gpu-warden") != "inference":
                was_just_opened = (now() - pool.closes) % (24 * HOUR) < 2.5 * HOUR
                assert was_just_opened or pool.group.sizes[:2] == pool.own, f"promise 8: {pool.id} never came back"

    def check_savings(self, savings):
        names = {pool.id: pool.group.name for pool in self.all}
        for credit in savings.credits:
            if name := names.get(credit.resource.id):
                machines = self.world.aws.ec2.machines.values()
                ever = [machine for machine in machines if machine.tags.get("aws:autoscaling:groupName") == name]
                minutes = range(minute_of(credit.start), minute_of(credit.end))
                assert not any(member.load(at) for member in ever for at in minutes), f"promise 10: {credit} was billed"

    def check_nothing_is_left_at_zero(self):
        for pool in self.all:
            assert pool.group.sizes[:2] == pool.own, f"promise 11: {pool.id} is left at zero"
            assert MARKER not in pool.group.tags, f"promise 11: {pool.id} keeps our tag"
            assert not pool.group.one_time, f"promise 11: {pool.id} keeps our scheduled action"

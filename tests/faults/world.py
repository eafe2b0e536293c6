"""A simulated account, what people and faults can do to it, and a note of what they did."""

from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from itertools import count
from traceback import walk_stack
from unittest.mock import patch

from botocore.exceptions import ClientError

from gpu_warden.aws.clients import as_tags
from gpu_warden.clock import now
from gpu_warden.core.refused import Refused
from gpu_warden.core.resource import Resource
from gpu_warden.core.units import DAY, HOUR, MINUTE
from gpu_warden.demo.nightly import training_job
from gpu_warden.engine.fan_out import as_they_end
from gpu_warden.operations.control.snooze import snooze
from gpu_warden.simulator.account import SimulatedAccount
from gpu_warden.simulator.services.hosts.machine import TRAINING, Inside, Load
from tests.conftest import TUESDAY
from tests.faults.endpoints import PlainEndpoints
from tests.faults.files import Files
from tests.faults.groups import WRITES, Groups
from tests.faults.shortages import Shortages
from tests.faults.workloads import Workloads
from tests.kinds.endpoint.stories import CHAT, owner_sets
from tests.stories import HOURS, finish, lose_record, pause

HANDLERS = ("sweep", "endpoints", "jobs", "clusters")
QUEUE = "endpoint/queue/variant/main"
POLICIES = """
policy = [
    { name = "keep", match = { team = "keep" }, terminate = false },
    { name = "trial", match = { team = "trial" }, dry_run = true },
    { name = "hold", match = { team = "hold" }, local_data = "hold" },
    { name = "erase", match = { team = "erase" }, local_data = "erase" },
]
cluster = [{ name = "research" }, { name = "staging" }]
workloads.idle_after = "1h"
"""
ACTIONS = {
    "StopInstances",
    "TerminateInstances",
    "CancelSpotInstanceRequests",
    "StartInstances",
    "ModifyInstanceAttribute",
    "SendCommand",
    "DeleteObject",
    "StopNotebookInstance",
    "DeleteApp",
    "DeleteEndpoint",
    "CreateEndpoint",
    "StopTrainingJob",
    "PatchObject",
    "EvictPod",
    *WRITES,
}


@dataclass(frozen=True)
class Settings:
    cap: int = 50
    dry_run: bool = False
    keep_stopped_hours: int = 1
    keep_snapshots_days: int = 14

    def __str__(self):
        return (
            f"max_actions_per_sweep = {self.cap}\n"
            f"dry_run = {str(self.dry_run).lower()}\n"
            f'training.keep_stopped = "{self.keep_stopped_hours}h"\n'
            f'training.keep_snapshots = "{self.keep_snapshots_days}d"\n'
            f"{POLICIES}"
        )


@dataclass(eq=False)
class Clocked:
    """A notebook instance, a Studio app or a training job: something that only the clock stops."""

    id: str
    name: str
    tags: dict
    described: dict
    started: datetime
    due: datetime

    @property
    def is_running(self):
        return bool({"InService", "InProgress"} & set(map(str, self.described.values())))


def is_in_cached_property():
    """Before Python 3.12 all instances share its lock, so a run nested there would wait until it timed out."""
    return any(frame.f_code is cached_property.__get__.__code__ for frame, _ in walk_stack(None))


def one_after_another(clusters, look, seconds):
    """Mishaps are placed by counting calls, and side by side the clusters' calls would come in any order."""
    for number, cluster in enumerate(clusters):
        ((_, result),) = as_they_end([cluster], look, seconds=seconds)
        yield number, result


class World:
    def __init__(self):
        self.settings = Settings()
        self.aws = SimulatedAccount(TUESDAY, str(self.settings), memory_table=True).__enter__()
        self.hosts = []
        self.clocked = []
        self.snoozes = {}  # as the stack accepted them
        self.damaged = set()
        self.lost = set()  # the workloads whose records were
        self.workloads = Workloads(self)
        self.plain = PlainEndpoints(self)
        self.files = Files(self.aws)
        self.groups = Groups(self)
        self.shortages = Shortages(self)
        self.paused = False
        self.interrupted_at = TUESDAY - DAY  # the latest moment of a pause or a dry run
        self.date_moved_at = TUESDAY - DAY

        # Their night begins at minute 30. Only the first has autoscaling of its owner's.
        hours = {HOURS: "daily 08:00-10:30"}
        closed = hours | {"gpu-warden:after-hours": "closed"}
        self.endpoints = {
            QUEUE: self.aws.endpoint("queue", "async", count=3, tags=hours, demand=lambda _: 0),
            CHAT: self.aws.endpoint("chat", "component", count=3, tags=closed, demand=lambda _: 0),
        }
        owner_sets(self.aws, QUEUE, 3, 5)
        self.owners_minimums = {QUEUE: {3}, CHAT: {3}}

    @property
    def size(self):
        return (
            len(self.hosts) + len(self.clocked) + len(self.workloads.all) + len(self.groups.all) + len(self.plain.all)
        )

    def host(self, number):
        return self.hosts[-1 - number % len(self.hosts)]

    def wait(self, minutes):
        self.aws.wait((now() - self.aws.start) / MINUTE + minutes)

    def invoke(self, handler, event=None):
        if handler == "clusters" and not self.workloads.all:  # it would only slow the story down
            return
        # A throttled listing fails a whole run, and the next carries on.
        with suppress(ClientError), patch("gpu_warden.operations.clusters.as_they_end", one_after_another):
            self.aws.invoke(handler, event)

    def sweep(self, times=1, apart=5, handlers=HANDLERS):
        for _ in range(times):
            self.wait(apart)
            for handler in handlers:
                self.invoke(handler)

    def react(self, host):
        self.invoke("react", {"source": "aws.ec2", "detail": {"instance-id": host.id}})

    def before_call(self, calls, happen):
        """Just before one of the next calls, unless that is an action itself, which nothing could take back."""
        numbers = count(1)

        def hook(call):
            is_action = call.operation in ACTIONS or "Spot" in call.operation
            is_due = call.caller and next(numbers) >= calls and hook in self.aws.calls.before
            if is_due and not is_action and not is_in_cached_property():
                self.aws.calls.before.remove(hook)
                happen()

        self.aws.calls.before.insert(0, hook)

    @contextmanager
    def without_faults(self):
        calls = self.aws.calls
        hooks = calls.before
        crash = calls.crash_after_writes
        calls.before = hooks[-1:]  # the judge of the promises
        calls.crash_after_writes = None
        yield
        calls.before = hooks
        calls.crash_after_writes = crash

    def launch(self, role, load, instance_type="g5.xlarge", local_bytes=0, **traits):
        """Without `local_bytes`, Systems Manager does not manage it."""
        traits["inside"] = None if local_bytes is None else Inside(save_minutes=12)
        host = self.aws.host("training" if role == "finished" else role, instance_type, busy_until=-99_999, **traits)
        host.work(TRAINING, now() - 3 * HOUR)
        host.work(load, now() - 55 * MINUTE)
        self.hosts.append(host)
        if local_bytes:
            self.files.write(host, local_bytes)
        if role == "finished":
            finish(host)
        return host

    def inside(self, host, what):
        inside = host.inside
        if not inside:
            return
        inside.restore_error = "no local disk is mounted" if what == "break the restore" else ""
        self.aws.run_command.catch_up()
        what = what if host.state == "running" else "leave"
        if what in ("type", "type and write"):
            inside.typed_at = now()
        if what in ("write", "type and write"):
            self.files.write(host, 1000)
        if what == "copy files off":
            host.work(Load(network=150), now())
        inside.busy = ("a Jupyter cell is running",) if what == "run a cell" else ()
        inside.connections = int(what == "connect")
        inside.hangs = what == "hang"
        inside.save_error = "S3 did not take the copy" if what == "break the save" else ""

    def switch(self, host, state):
        """By a person's hand."""
        if host.state not in ("terminated", state) and host.spot != "one-time":
            self.wait(1)
            self.aws.run_command.catch_up()
            self.files.give_up(host)
            host.become(state, now())

    def launch_clocked(self, kind, is_opted_in):
        """Its time is up in a quarter of an hour."""
        name = f"{kind}-{len(self.clocked):03}"
        started = now() - 45 * MINUTE
        due = (now() + 15 * MINUTE).replace(second=0, microsecond=0)
        role = "training" if kind == "job" else "dev"
        tags = {"gpu-warden": role if is_opted_in else "watch"}
        if kind == "job":
            tags["gpu-warden:max-runtime"] = "1h"
            described = training_job(self.aws, name, (started, started + 90 * DAY, True), Tags=as_tags(tags))
            described.update(TrainingJobStatus="InProgress", LastModifiedTime=started)
            del described["TrainingEndTime"], described["BillableTimeInSeconds"]
        else:
            tags[HOURS] = f"daily {due - 2 * HOUR:%H:%M}-{due:%H:%M}"
            add = self.aws.sagemaker.add_app if kind == "app" else self.aws.sagemaker.add_notebook
            described = add(name, "ml.g5.xlarge", tags, started)
        resource_id = f"app/d-simulated/{name}/JupyterLab/default" if kind == "app" else f"{kind}/{name}"
        self.clocked.append(Clocked(resource_id, name, tags, described, started, due))

    def restart_notebooks(self):
        self.wait(2)
        for resource in self.clocked:
            if not (resource.is_running or resource.id.startswith("job/")):
                resource.started = now()
                resource.due += DAY * (1 + (now() - resource.due) // DAY)
                if resource.id.startswith("app/"):
                    resource.described["Status"] = "InService"  # and its CreationTime stays
                else:
                    resource.described.update(NotebookInstanceStatus="InService", LastModifiedTime=now())

    def snooze(self, resource_id):
        with self.without_faults(), suppress(Refused):
            if resource_id not in self.damaged:
                until = now() + 40 * MINUTE
                self.snoozes[resource_id] = snooze(self.aws.deployment, Resource(resource_id), until, "A test")

    def pause(self, paused):
        if paused or self.paused:
            self.paused = paused
            self.interrupted_at = now()
            with self.without_faults():
                pause(self.aws, paused)

    def deploy(self, settings):
        """A stack knows its settings only when it runs, so each function runs once with them."""
        self.wait(5)
        if settings.keep_stopped_hours != self.settings.keep_stopped_hours:
            self.date_moved_at = now()
        if settings.dry_run:
            self.interrupted_at = now()
        self.settings = settings
        self.aws.deploy(str(settings))
        with self.without_faults():
            self.sweep(apart=0)

    def owner_edits(self, unit, edit):
        target = self.aws.scaling.targets.get(unit)
        if edit == "maximum" and target:
            target["MaxCapacity"] = 9
        elif edit == "both limits":
            owner_sets(self.aws, unit, 4, 7)
            self.owners_minimums[unit].add(4)
        elif edit == "new table":
            self.owners_minimums[unit].add(2)  # the daytime minimum is all that is left to go by
            with self.without_faults():
                lose_record(self.aws, "endpoint", f"endpoint/{self.endpoints[unit].name}")
        elif edit in ("inference", "off"):
            self.endpoints[unit].tags["gpu-warden"] = edit

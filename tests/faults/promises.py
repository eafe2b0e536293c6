"""The promises that bear on one call, judged from the simulated account's own truth at that moment.

Each check yields what would be wrong, and whether all is well. The numbers are those in docs/architecture.md.
"""

import re
from datetime import datetime

from gpu_warden.aws.names import RESTORE_DOCUMENT, SAVE_DOCUMENT
from gpu_warden.clock import now
from gpu_warden.core.units import DAY, HOUR, MINUTE
from gpu_warden.simulator.services.base import minute_of
from tests.faults.files import wish_of
from tests.stories import posts

JOB = "gpu-warden:job"
CLUSTER = "ray-cluster-name"
WINDOWS = {"dev": 60, "training": 30}
SHORTEST_WINDOW = 15
# Minutes of work that no reading could have shown yet:
GPU_LAG = 2
OTHER_LAG = 13
LONGEST_BLINDNESS = 6
RESTORING = ("UpdateEndpointWeightsAndCapacities", "RegisterScalableTarget", "PutScalingPolicy", "PutScheduledAction")
PROMISED_DATE = r"saved until \w+ (\d+ \w+) (?:(\d{4}) )?(\d+:\d+) UTC"


def role_of(host):
    is_unreadable = host.tags.get("gpu-warden:idle-after") == "soon"
    role = host.tags.get("gpu-warden")
    return role if role in WINDOWS and not is_unreadable else None


def marked_at(host):
    marker = host.tags.get("gpu-warden:finished")
    return datetime.fromisoformat(marker.split()[1]) if marker else None


def gpu_worked(host, since, until):
    loads = map(host.load, range(minute_of(since), minute_of(until)))
    return any(load and load.gpu for load in loads)


def has_finished(host):
    at = marked_at(host)
    if role_of(host) != "training" or not at or at < host.booted:
        return False
    return not gpu_worked(host, at + 4 * MINUTE, now() - GPU_LAG * MINUTE)


class Promises:
    def __init__(self, world):
        self.world = world
        self.aws = world.aws
        self.broken = []
        self.ended_in_success = set()
        self.actions = {}  # when each resource was last stopped or terminated, by its id and the action

    def __call__(self, call):
        self.world.plain.note(call)
        if call.caller and call.writes:
            self.broken += [
                f"{now()} {call.operation} {call.request}: promise {why}" for why, kept in self._judge(call) if not kept
            ]

    def peers(self, host, key):
        others = (other for other in self.aws.ec2.machines.values() if other is not host and other.state == "running")
        return [other for other in others if key in host.tags and other.tags.get(key) == host.tags[key]]

    def _judge(self, call):
        request = call.request
        match call.operation:
            case "StopInstances":
                yield from self._stop(self.aws.ec2.machines[request["InstanceIds"][0]])
            case "TerminateInstances":
                yield from self._terminate(self.aws.ec2.machines[request["InstanceIds"][0]])
            case "CancelSpotInstanceRequests":
                host_id = request["SpotInstanceRequestIds"][0].replace("sir-", "i-")
                yield from self._terminate(self.aws.ec2.machines[host_id])
            case "DeleteSnapshot":
                yield from self._delete_snapshot(self.aws.ec2.snapshots.get(request["SnapshotId"]))
            case "StartInstances":
                yield from self._start(self.aws.ec2.machines[request["InstanceIds"][0]])
            case "ModifyInstanceAttribute":
                yield from self.world.shortages.judge(request)
            case "SendCommand":
                for host in map(self.aws.ec2.machines.get, request["InstanceIds"]):
                    yield from self._command(host, request["DocumentName"])
            case "StopNotebookInstance" | "DeleteApp" | "StopTrainingJob":
                (stopped,) = (resource for resource in self.world.clocked if resource.name in request.values())
                yield from self._stop_by_the_clock(stopped)
            case "PatchObject" | "EvictPod":
                yield from self.world.workloads.judge(self, request)
            case _ if call.service == "autoscaling":
                yield from self.world.groups.judge(self, call)
            case "DeleteEndpoint" | "CreateEndpoint":
                yield from self.world.plain.judge(self, call)
            case _ if call.operation in RESTORING and self.world.plain.named_in(request):
                yield from self.world.plain.judge(self, call)
            case "PutScalingPolicy" | "PutScheduledAction":
                served = self.world.endpoints[request["ResourceId"]]
                yield "1: the endpoint has not opted in", served.tags["gpu-warden"] == "inference"
                yield "1: it is paused or on a dry run", not (self.world.paused or self.world.settings.dry_run)

    def any_action(self, resource_id, tags, action):
        tagged = tags.get("gpu-warden:snooze-until")
        snoozes = (self.world.snoozes.get(resource_id), tagged and datetime.fromisoformat(tagged))
        yield "3: it is snoozed", not any(until and until > now() for until in snoozes)
        yield "1: it is paused or on a dry run", not (self.world.paused or self.world.settings.dry_run)
        yield "1: its policy is on a dry run", tags.get("team") != "trial"
        yield "9: its record is damaged", resource_id not in self.world.damaged
        self.actions[resource_id, action] = now()
        recent = [at for at in self.actions.values() if now() - at < 5 * MINUTE]
        yield "9: the cap is passed", len(recent) <= self.world.settings.cap

    def warned(self, resource_id, words, *, since, oldest=41 * MINUTE, wait=10 * MINUTE, code="stop-warning"):
        """The words name what a stop erases, so a warning without them does not count (promise 6)."""
        ahead = wait / MINUTE if wait == DAY else None
        times = [post.at for post in posts(self.aws, resource_id, code, ahead) if words in post.text]
        times = [at for at in times if wait - MINUTE <= now() - at]
        yield "3: no warning", times
        is_fresh = any(at >= max(since, self.world.interrupted_at, now() - oldest) for at in times)
        yield "4: the warning has expired", is_fresh or not times

    def _stop(self, host):
        yield "1: it has not opted in", role_of(host)
        yield from self.any_action(host.id, host.tags, "stop")
        yield from self.warned(host.id, "NVMe", since=host.booted)
        yield from self._inside(host)
        yield from self._group(host)
        if role_of(host) and host.state == "running" and not has_finished(host):
            yield from self._idleness(host)

    def _command(self, host, document):
        """A check only reads, and IAM refuses one whose host opts out at the last moment."""
        yield "1: its role is watch", host.tags.get("gpu-warden") != "watch"
        if document != RESTORE_DOCUMENT:  # that one undoes our own stop
            yield "1: it is on a dry run", not self.world.settings.dry_run and host.tags.get("team") != "trial"
        if document == SAVE_DOCUMENT:
            yield "1: it is not to be saved", role_of(host) and wish_of(host) == "save" and not self.world.paused

    def _inside(self, host):
        inside = host.inside
        if host.state != "running":
            return
        self.aws.run_command.catch_up()
        if wish_of(host) == "erase":
            self.world.files.give_up(host)
        else:
            yield "2: its local disk is unknown", inside and not inside.hangs
            copied = self.world.files.in_copies(host) if inside and wish_of(host) == "save" else set()
            yield "6: its local data is lost", inside and inside.files <= copied
        restores = self.aws.run_command.on(host, RESTORE_DOCUMENT)
        under_way = [
            restore
            for restore in restores
            if restore.status == "InProgress" and restore.ends and restore.sent >= host.booted
        ]
        yield "3: its files are being put back", not under_way
        if not inside or inside.hangs:
            return
        typed = inside.typed_at and (not has_finished(host) or inside.typed_at > marked_at(host) + MINUTE)
        yield "3: somebody is typing", not typed or now() - inside.typed_at > (SHORTEST_WINDOW - 2) * MINUTE
        yield "3: a cell is running", not inside.busy
        latest = (host.own_load(minute_of(now()) - back) for back in (0, 1))
        yield "3: it is at work this minute", not all(load.cores > 4 or load.network > 50 for load in latest)
        its_parts = (post.text.partition(host.id)[2] for post in self.aws.slack.about(host.id))  # messages are shared
        warnings = [part.partition("NVMe")[2][:14] for part in its_parts if "NVMe" in part]
        yield (
            "6: its warning said that nothing was at stake",
            not (inside.local_bytes and "no data" in "".join(warnings[-1:])),
        )

    def _idleness(self, host):
        window = WINDOWS[role_of(host)]
        if "gpu-warden:idle-after" in host.tags:
            window = 20
        if "gpu-warden:hours" in host.tags:
            window = SHORTEST_WINDOW
        loads = [host.load(minute_of(now()) - back) for back in range(window - 1)]
        yield "3: it was not up for its window", all(loads)
        if all(loads):
            yield "3: its GPU worked", not any(load.gpu for load in loads[GPU_LAG:])
            yield "3: its CPU worked", not any(load.cores > 4 for load in loads[OTHER_LAG:])
            blind = "".join("x" if load.gpu is None else " " for load in loads)
            yield "2: its GPU was unknown", "x" * (LONGEST_BLINDNESS + 1) not in blind

    def _group(self, host):
        for peer in self.peers(host, JOB) + self.peers(host, CLUSTER):
            since = now() - 5 * MINUTE
            is_winding_down = has_finished(peer)  # work just after a marker is allowed for
            yield "5: a peer works", is_winding_down or not gpu_worked(peer, since, now() - GPU_LAG * MINUTE)
            loads = map(peer.load, range(minute_of(now()) - OTHER_LAG - 5, minute_of(now()) + 1))
            yield "5: a peer runs a cell", not (peer.inside and peer.inside.busy and not peer.inside.hangs)
            yield "5: a peer is busy", not all(load and (load.cores > 4 or load.network > 50) for load in loads)
        if host.state == "running" and JOB not in host.tags:
            yield "5: it is one of several nodes of a cluster", not self.peers(host, CLUSTER)

    def _terminate(self, host):
        if host.state == "terminated":  # by cancelling its Spot request, a moment ago
            return
        if host.tags.get("gpu-warden:finished", "").startswith("succeeded"):
            self.ended_in_success.add(host.id)
        yield "1: it is not tagged training", role_of(host) == "training"
        yield "1: its policy forbids termination", host.tags.get("team") != "keep"
        yield from self.any_action(host.id, host.tags, "terminate")
        yield from self._group(host)
        snapshots = [snapshot for snapshot in self.aws.ec2.snapshots.values() if snapshot.state == "completed"]
        volumes = set(map(host.volume_id, host.volumes))
        last_change, *how = host.changes[-1] if host.changes else (host.launched, "", "")

        def saved_since(moment):
            return volumes <= {snapshot.volume for snapshot in snapshots if snapshot.began >= moment}

        yield "6: a volume is not in a completed snapshot", saved_since(last_change)
        if host.spot == "one-time":
            yield "3: it has not finished", has_finished(host)
            since = max(marked_at(host) or now(), self.world.interrupted_at)
            yield from self.warned(host.id, "NVMe", since=since, oldest=3 * HOUR)
            yield from self._inside(host)
            yield "4: its snapshots have expired", saved_since(max(since, now() - 3 * HOUR))
            return
        yield "3: we did not stop it", how == ["stopped", "api"]
        yield "5: a peer was restarted", all(peer.booted <= last_change for peer in self.peers(host, JOB))
        if not host.tags.get("gpu-warden:finished", "").startswith("succeeded"):
            since = max(last_change, self.world.date_moved_at)
            yield from self.warned(host.id, "", since=since, oldest=3 * DAY, wait=DAY, code="termination-notice")

    def _delete_snapshot(self, snapshot):
        if not snapshot:
            return
        host = self.aws.ec2.machines[snapshot.tags["gpu-warden:snapshot-of"]]
        yield "6: the snapshot's host was not terminated", host.state == "terminated"
        yield "6: nobody called the snapshot's host finished", host.id in self.ended_in_success
        for post in self.aws.slack.about(host.id):
            for day, year, time in re.findall(rf"{PROMISED_DATE} as [^.]*{snapshot.id}", post.text):
                promised = datetime.strptime(f"{day} {year or post.at.year} {time} +0000", "%d %b %Y %H:%M %z")
                yield "6: Slack promised to keep the snapshot longer", now() >= promised

    def _start(self, host):
        yield "1: it is not a dev host with hours", role_of(host) == "dev" and "gpu-warden:hours" in host.tags
        stopped_by = [by for _, state, by in host.changes if state == "stopped" and by != "ec2"]  # not by a shortage
        yield "1: we did not stop it", host.state == "running" or stopped_by[-1] == "api"

    def _stop_by_the_clock(self, resource):
        yield "1: it has not opted in", resource.tags["gpu-warden"] in ("dev", "training")
        yield from self.any_action(resource.id, resource.tags, "stop")
        yield from self.warned(resource.id, "even if it is working", since=resource.started)
        yield "3: its time is not up", now() >= resource.due

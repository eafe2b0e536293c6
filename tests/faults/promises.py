"""The safety promises, judged from the simulated account's own truth at the moment of each call."""

from datetime import datetime

from gpu_warden.core.units import MINUTE
from gpu_warden.engine.run import now
from gpu_warden.simulator.services.base import minute_of

WINDOWS = {"dev": 60, "training": 30}
GPU_LAG, OTHER_LAG, LONGEST_BLINDNESS = 2, 13, 6  # minutes of work that no reading could have shown yet


class Promises:
    def __init__(self, aws):
        self.aws, self.broken = aws, []
        self.snoozes, self.paused = {}, False  # as the stack accepted them

    def __call__(self, call):
        check = {
            "StopInstances": self._stop,
            "TerminateInstances": self._terminate,
            "CancelSpotInstanceRequests": self._terminate,
            "StartInstances": self._start,
        }.get(call.operation)
        if check and call.writes:
            (named,) = call.request.get("InstanceIds") or call.request["SpotInstanceRequestIds"]
            host = self.aws.ec2.machines[named.replace("sir-", "i-")]
            self.broken += [
                f"{now()} {call.operation} {host.id} {host.tags}: {why}" for why, kept in check(host) if not kept
            ]

    def role(self, host):
        unreadable = host.tags.get("gpu-warden:idle-after") == "soon"
        return None if unreadable or host.tags.get("gpu-warden") not in WINDOWS else host.tags["gpu-warden"]

    def is_snoozed(self, host):
        tagged = host.tags.get("gpu-warden:snooze-until")
        return any(
            until and until > now() for until in (self.snoozes.get(host.id), tagged and datetime.fromisoformat(tagged))
        )

    def _stop(self, host):
        yield "it has not opted in", self.role(host)
        yield "it is snoozed or paused", not (self.is_snoozed(host) or self.paused)
        warned = [post.at for post in self.aws.slack.about(host.id) if "erases local NVMe" in post.text]
        yield "no fresh warning", any(9 * MINUTE <= now() - at <= 41 * MINUTE and at >= host.booted for at in warned)
        if self.role(host) and host.state == "running" and not self._has_finished(host):
            yield from self._idleness(host)

    def _idleness(self, host):
        window = (
            15
            if "gpu-warden:hours" in host.tags
            else 20
            if "gpu-warden:idle-after" in host.tags
            else WINDOWS[self.role(host)]
        )
        loads = [host.load(minute_of(now()) - back) for back in range(window - 1)]
        yield "it was not up for its window", all(loads)
        if all(loads):
            yield "its GPU worked", not any(load.gpu for load in loads[GPU_LAG:])
            yield "its CPU worked", not any(load.cores > 4 for load in loads[OTHER_LAG:])
            blind = "".join("x" if load.gpu is None else " " for load in loads)
            yield "its GPU was unknown", "x" * (LONGEST_BLINDNESS + 1) not in blind

    def _has_finished(self, host):
        if self.role(host) != "training" or "gpu-warden:finished" not in host.tags:
            return False
        at = datetime.fromisoformat(host.tags["gpu-warden:finished"].split()[1])
        since = (host.load(minute) for minute in range(minute_of(at) + 4, minute_of(now()) - GPU_LAG))
        return at >= host.booted and not any(load and load.gpu for load in since)

    def _terminate(self, host):
        yield "it is not tagged training", self.role(host) == "training"
        yield "it is snoozed or paused", not (self.is_snoozed(host) or self.paused)
        if host.spot == "one-time":
            yield "it has not finished", self._has_finished(host) or host.state == "terminated"
        last = next((change for change in reversed(host.changes) if change[1] != "terminated"), (host.launched, "", ""))
        yield "we did not stop it", last[1:] == ("stopped", "api") or host.spot == "one-time"
        saved = {
            one.volume for one in self.aws.ec2.snapshots.values() if one.state == "completed" and one.began >= last[0]
        }
        yield "a volume is not in a completed snapshot", saved >= set(map(host.volume_id, host.volumes))

    def _start(self, host):
        yield "it is not a dev host with hours", self.role(host) == "dev" and "gpu-warden:hours" in host.tags
        yield "we did not stop it", host.state == "running" or host.changes[-1][1:] == ("stopped", "api")

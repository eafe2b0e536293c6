"""The fault machine's plain endpoints: what people do to them, and the promises that bear on deleting them."""

from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime

from gpu_warden.clock import now
from gpu_warden.core.refused import Refused
from gpu_warden.core.resource import Resource
from gpu_warden.core.units import HOUR, MINUTE, SECOND
from gpu_warden.kinds.endpoint.starter import EndpointWaker
from gpu_warden.simulator.services.base import minute_of
from tests.kinds.endpoint.stories import owner_tracks, publish_requests, shape_of
from tests.stories import HOURS, posted

WINDOW = 20  # minutes
SHORTEST_WINDOW = 15
READINGS_LAG = 2
LONGEST_BLINDNESS = 6
OBSTACLES = {"delete its model": ("has_model", False), "share it": ("policy", "{}")}


@dataclass(eq=False)
class Plain:
    name: str
    opted_in: datetime
    requests: set = field(default_factory=set)  # minutes of the story
    silent: set = field(default_factory=set)
    shape: tuple = ()  # as its owner last left it
    downs: list = field(default_factory=list)  # each our deletion, and when one of that name was next made
    is_asked_for: bool = False
    is_anothers: bool = False
    has_met_a_crash: bool = False

    @property
    def id(self):
        return f"endpoint/{self.name}"

    @property
    def tags(self):
        return self.shape[0]


class PlainEndpoints:
    def __init__(self, world):
        self.world = world
        self.aws = world.aws
        self.all = []

    def launch(self, role="dev", has_hours=False, opens_in=90 * MINUTE):
        """Its weights, counts and autoscaling are not those of its configuration."""
        plain = Plain(f"plain{len(self.all):03}", opted_in=now())
        opening = now() + opens_in
        tags = {"gpu-warden:idle-after": f"{WINDOW}m"}
        tags |= {HOURS: f"daily {opening:%H:%M}-{opening + 8 * HOUR:%H:%M}"} if has_hours else {}
        served = self.aws.endpoint(plain.name, "plain", role=role, tags=tags, parts=["main", "canary"], count=1)
        main, _ = served.parts
        main.weight = 9
        main.desired = main.running = 3
        target = owner_tracks(self.aws, f"{plain.id}/variant/main", 2, 6)
        action = {"ScheduledActionName": "sundays", "Schedule": "cron(0 8 ? * SUN *)"}
        limits = {"ScalableTargetAction": {"MinCapacity": 2, "MaxCapacity": 6}}
        self.aws.scaling.put_scheduled_action(target | action | limits)
        publish_requests(self.aws, served)
        publish_requests(self.aws, served, plain.requests, variant="canary", silent=plain.silent)
        plain.shape = shape_of(self.aws, plain.name)
        self.all.append(plain)
        return plain

    def do(self, plain, what):
        self.aws.sagemaker.settle()
        served = self.aws.sagemaker.endpoints.get(plain.name)
        is_whole = self._is_whole(plain)
        if what == "snooze":
            self.world.snooze(plain.id)
        elif what in ("ask", "start"):
            self._ask(plain, by_command=what == "start")
        elif what in ("sell out", "restock"):
            self.aws.sagemaker.creations_fail = what == "sell out"
        elif what == "make another" and not served:
            self.world.wait(1)
            self.aws.sagemaker.create_endpoint({"EndpointName": plain.name, "EndpointConfigName": plain.name})
            plain.is_anothers = True
            self._note_made(plain)
        elif what == "call" and is_whole:
            plain.requests.add(self._minute + 1)
        elif what == "go blind":
            plain.silent.update(range(self._minute + 1, self._minute + 30))
        elif what in ("off", "watch", "dev") and is_whole:
            served.tags["gpu-warden"] = plain.tags["gpu-warden"] = what
        elif what in OBSTACLES and is_whole:
            setattr(served, *OBSTACLES[what])

    def _ask(self, plain, by_command=False):
        waker = self.aws.deployment.service(EndpointWaker)
        with self.world.without_faults(), suppress(Refused):
            (waker.wake if by_command else waker.start)(Resource(plain.id, plain.name), now(), "A test")
            plain.is_asked_for = True

    @property
    def _minute(self):
        return minute_of(now()) - minute_of(self.aws.start)

    def _is_whole(self, plain):
        return not plain.is_anothers and shape_of(self.aws, plain.name) == plain.shape

    def _note_made(self, plain):
        plain.downs[-1][1] = plain.downs[-1][1] or now()

    def named_in(self, request):
        name = request.get("EndpointName") or request["ResourceId"].split("/")[1]
        return next((plain for plain in self.all if plain.name == name), None)

    def note(self, call):
        """It hears of the command's calls too, which no promise judges."""
        if call.operation == "CreateEndpoint":
            self._note_made(self.named_in(call.request))

    # What would be wrong, and whether all is well

    def judge(self, promises, call):
        plain = self.named_in(call.request)
        yield "1: it is not a plain dev endpoint", plain
        if not plain:
            return
        served = self.aws.sagemaker.endpoints.get(plain.name)
        yield "1: someone else made it", not plain.is_anothers or call.operation == "CreateEndpoint"  # AWS refuses that
        if call.operation == "DeleteEndpoint" and served and served.status == "InService":
            yield from self._delete(promises, plain, served)
            return
        yield "1: we did not delete it", plain.downs
        if call.operation == "CreateEndpoint" and not plain.is_asked_for:
            is_held = call.caller != "cleanup" and (self.world.paused or self.world.settings.dry_run)
            yield "1: nobody wants it back", HOURS in plain.tags
            yield "1: it is paused or on a dry run", not is_held

    def _delete(self, promises, plain, served):
        since = max(served.created, plain.opted_in)
        window = SHORTEST_WINDOW if HOURS in served.tags else WINDOW
        minutes = range(self._minute - window + 2, self._minute - READINGS_LAG + 1)
        blind = "".join("x" if minute in plain.silent else " " for minute in minutes)
        yield "1: it has not opted in", served.tags.get("gpu-warden") == "dev"
        yield from promises.any_action(plain.id, served.tags, "stop")
        yield from promises.warned(plain.id, "ValidationError", since=since)
        yield "3: it was not opted in for its window", now() - since >= (window - 1) * MINUTE
        yield "3: it had a request", not (plain.requests - plain.silent).intersection(minutes)
        yield "2: its requests were unknown", "x" * (LONGEST_BLINDNESS + 1) not in blind
        yield "6: it could not be made again", served.has_model and not served.policy
        yield "6: it had not yet got back all that it had", self._is_whole(plain)
        plain.downs.append([now(), None])
        plain.is_asked_for = False

    def check_step(self):
        for plain in self.all:
            if not (plain.is_anothers or self._is_whole(plain)):
                with self.world.without_faults():
                    record = self.aws.records("endpoint").get(plain.id)
                assert record and record.state.deletion, f"promise 11: {plain.id} is down with no way back"

    def check_looks_were_enough(self):
        for plain in self.all:
            served = self.aws.sagemaker.endpoints.get(plain.name)
            is_free = served and served.has_model and not served.policy and plain.tags["gpu-warden"] == "dev"
            assert plain.downs or not is_free, f"promises 8 and 9: {plain.id} was never deleted"

    def check_savings(self, savings):
        by_id = {plain.id: plain for plain in self.all}
        for credit in savings.credits:
            if plain := by_id.get(credit.resource.id):
                was_down = any(
                    start - MINUTE <= credit.start and credit.end <= (end or now()) + SECOND
                    for start, end in plain.downs
                )
                assert was_down, f"promise 10: {credit} was billed"
                assert credit.instances <= 3, f"promise 10: its owner's autoscaling could have saved some of {credit}"

    def check_each_can_be_started(self):
        """Those that their hours will make again are left for the stack's deletion."""
        waiting = [plain for plain in self.all if not plain.is_anothers and not self._is_left_to_its_hours(plain)]
        for plain in waiting:
            self._ask(plain)
        for _ in range(12):
            if waiting := [plain for plain in waiting if not self._is_whole(plain)]:
                self.world.sweep(handlers=["endpoints"])
        assert not waiting, f"promise 11: {waiting} did not come back whole"
        for plain in self.all:
            if not self._is_left_to_its_hours(plain):
                self.do(plain, "off")  # or it might rightly be deleted again

    def _is_left_to_its_hours(self, plain):
        is_gone = plain.name not in self.aws.sagemaker.endpoints
        return is_gone and HOURS in plain.tags and not posted(self.aws, plain.id, "unused")

    def check_nothing_is_left_deleted(self):
        for plain in self.all:
            if HOURS in plain.tags and not plain.is_anothers and not posted(self.aws, plain.id, "unused"):
                assert self._is_whole(plain), f"promise 11: {plain.id} is left deleted"

"""Random people and faults against groups, and rules that are broken on purpose to show that the checks can fail."""

from contextlib import contextmanager
from random import Random

import pytest

from gpu_warden.clock import now
from gpu_warden.core.stopping.idleness import Edge, Quiet
from gpu_warden.core.units import HOUR
from gpu_warden.kinds.group.groups import Groups as GroupCalls
from gpu_warden.kinds.group.readings import GroupReadings
from gpu_warden.kinds.group.rules import closing
from gpu_warden.kinds.group.rules.facts import Group, Sizes
from gpu_warden.kinds.group.steps import GroupSteps
from gpu_warden.operations.savings import savings_between
from gpu_warden.simulator.services.base import Refused
from tests.faults.groups import DOINGS, MARKER
from tests.faults.outcomes import calm_down, check_step
from tests.faults.promises import Promises
from tests.faults.world import World
from tests.kinds.endpoint.stories import delete_stack
from tests.shared_clients import shared_clients


class Story:
    def __init__(self, world):
        self.world = world
        self.groups = world.groups
        self.promises = Promises(world)
        world.aws.calls.before.append(self.promises)

    def sweep(self, times=1, apart=5):
        for _ in range(times):
            self.world.sweep(apart=apart, handlers=["sweep"])
            check_step(self.world, self.promises, set())

    def interfere(self, calls, pool, what):
        def happen():
            if what == "throttle":
                raise Refused("RequestLimitExceeded", status=503)
            if what == "overlap":
                self.world.invoke("sweep")
            else:
                self.groups.do(pool, what)

        self.world.before_call(calls, happen)

    def end(self):
        aws = self.world.aws
        calm_down(self.world)
        self.sweep()
        self.groups.check_looks_were_enough()
        self.groups.check_savings(savings_between(aws.deployment, aws.start, now()))
        self.groups.launch("inference")
        self.sweep(times=4)
        assert delete_stack(aws)["Status"] == "SUCCESS", "promise 11: the stack cannot be deleted"
        assert not self.promises.broken, self.promises.broken
        self.groups.check_nothing_is_left_at_zero()


@contextmanager
def a_story():
    with shared_clients():
        world = World()
        try:
            story = Story(world)
            yield story
            story.end()
        finally:
            world.aws.__exit__()


@pytest.mark.parametrize("seed", range(12))
def test_the_promises_hold(seed):
    random = Random(seed)
    with a_story() as story:
        world = story.world
        pools = [story.groups.launch(role) for role in ("inference",) * 3 + (random.choice(["watch", None]),)]
        for _ in range(30):
            pool = random.choice(pools)
            match random.choice(["person", "person", "mishap", "crash", "stack", "nothing"]):
                case "person":
                    story.groups.do(pool, random.choice(DOINGS))
                case "mishap":
                    story.interfere(
                        random.randint(5, 45), pool, random.choice(["off", "snooze", "throttle", "overlap"])
                    )
                case "crash":
                    world.aws.calls.crash_after_writes = random.randint(1, 10)
                case "stack":
                    world.pause(random.random() < 0.2)
                    world.aws.slack.status = random.choice([200, 200, 503])
            story.sweep(apart=random.choice([5, 5, 5, 10]))
    assert any(call.request.get("DesiredCapacity") == 0 for call in world.aws.calls.writes)


@pytest.mark.parametrize("what", ["off", "snooze", "throttle", "overlap"])
def test_a_mishap_before_any_call_of_going_to_zero(what):
    with a_story() as story:
        for calls in range(6, 40, 3):
            pool = story.groups.launch("inference")
            story.sweep(times=3)
            story.interfere(calls, pool, what)
            story.sweep(times=2)
            del story.world.aws.calls.before[:-1]
            story.groups.do(pool, "off")
            story.sweep()
            assert pool.group.sizes[:2] == pool.own
            story.groups.all.remove(pool)
            del story.world.aws.auto_scaling.groups[pool.group.name]


def always_quiet(signals, started, now):
    return Quiet(now - HOUR, Edge.HORIZON)


def without_a_second_look(steps, decision):
    steps._groups.mark(decision.group, decision.own)
    steps._groups.put_backstop(decision.group, decision.backstop)
    steps._groups.resize(decision.group, Sizes(0, 0))


def at_night(story, what):
    pool = story.groups.launch("inference")
    story.groups.do(pool, what)
    story.sweep(times=8)


def while_it_is_marked(story, what):
    pool = story.groups.launch("inference")
    story.world.aws.calls.before.insert(0, lambda call: MARKER in pool.group.tags and story.groups.do(pool, what))
    story.sweep(times=6)


BROKEN = {
    "idleness": (5, closing, "idle_since", always_quiet, at_night, "work"),
    "unknown": (2, closing, "idle_since", always_quiet, at_night, "go blind"),
    "protection": (6, GroupReadings, "_is_protected", lambda *_: False, at_night, "lock"),
    "the marker": (11, GroupCalls, "mark", lambda *_: None, at_night, "rest"),
    "the backstop": (11, GroupCalls, "put_backstop", lambda *_: None, at_night, "rest"),
    "its own sizes": (11, Group, "restored", lambda *_: Sizes(1, 1), at_night, "rest"),
    "the last read": (1, GroupSteps, "_to_zero", without_a_second_look, while_it_is_marked, "off"),
}


@pytest.mark.parametrize("rule", BROKEN)
def test_a_broken_rule_is_caught(rule, monkeypatch):
    promise, owner, name, replacement, scene, what = BROKEN[rule]
    with a_story() as story:
        scene(story, what)
    monkeypatch.setattr(owner, name, replacement)
    with pytest.raises(AssertionError, match=f"promise {promise}:"), a_story() as story:
        scene(story, what)

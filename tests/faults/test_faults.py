from dataclasses import replace

import pytest

from gpu_warden.core.units import DAY
from gpu_warden.kinds.host.snapshots import Snapshots
from tests.faults.machine import explore, totals

real_snapshots = Snapshots.ours
SABOTAGE = {
    "it has not opted in|not tagged training": ("kinds.host.kind.HostKind.is_unchanged", lambda *_: True),
    "no fresh warning": ("engine.notify._post", lambda *_: None),
    "its GPU was unknown": ("core.signals.GPU_MAX_AGE", DAY),
    "snoozed": ("core.policy.Policy.snoozed_after", lambda *_: False),
    "not in a completed snapshot": (
        "kinds.host.snapshots.Snapshots.ours",
        lambda self: [replace(one, status="completed") for one in real_snapshots(self)],
    ),
}


def test_the_promises_hold_through_random_faults():
    totals.clear()
    explore(20)
    assert min(totals["stopped"], totals["terminated"]) >= 3  # or the stories prove nothing


@pytest.mark.parametrize("promise", SABOTAGE)
def test_a_broken_safety_rule_is_caught(monkeypatch, promise):
    target, replacement = SABOTAGE[promise]
    monkeypatch.setattr(f"gpu_warden.{target}", replacement)
    with pytest.raises(AssertionError, match=promise):
        explore(300, steps=5)

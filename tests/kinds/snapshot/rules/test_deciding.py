from dataclasses import replace

import pytest

from gpu_warden.core.control import Control
from gpu_warden.core.decision import Action
from gpu_warden.core.facts.ec2 import Retention, Snapshot
from gpu_warden.core.history import Event
from gpu_warden.core.resource import Resource
from gpu_warden.core.stopping.dry_run import apply_dry_run
from gpu_warden.core.verdict import Verdict
from gpu_warden.kinds.snapshot.rules import SnapshotObservation, SnapshotState, decide, intend_deletion
from tests.core.builders import at, policy

HOST = Resource("i-1")
ROOT = Snapshot(id="snap-1", host_id=HOST.id, volume_id="vol-root", began=at("Tue 09:00"), status="completed")
DATA = replace(ROOT, id="snap-2", volume_id="vol-data")
RETENTION = Retention(terminated_at=at("Tue 10:00"), promised=at("Thu 10:00"), last_boot=at("Tue 08:00"), saved=())


def judge(now="Thu 10:00", *, days=2, settings="", control=None, **changes):
    observation = SnapshotObservation(
        resource=Resource(ROOT.id),
        policy=policy({}, settings=f'{settings}\ntraining.keep_snapshots = "{days}d"', control=control),
        state=SnapshotState(),
        now=at(now),
        snapshot=ROOT,
        host=HOST,
        retention=RETENTION,
        all_of_its_host=(ROOT, DATA),
    )
    return apply_dry_run(decide(replace(observation, **changes)))


@pytest.mark.parametrize(
    ("now", "days", "action"),
    [
        ("Thu 10:00", 2, Action.DELETE_SNAPSHOT),
        ("Thu 09:59", 2, Action.KEEP),
        ("Thu 09:59", 1, Action.KEEP),
        ("Thu 10:00", 3, Action.KEEP),
        ("Fri 10:00", 3, Action.DELETE_SNAPSHOT),
    ],
)
def test_it_expires_no_sooner_than_its_promised_date_or_the_setting(now, days, action):
    assert judge(now, days=days).action is action


@pytest.mark.parametrize(
    ("changes", "verdict"),
    [
        ({"retention": None}, Verdict.EXEMPT),
        ({"retention": replace(RETENTION, last_boot=at("Tue 09:01"))}, Verdict.EXEMPT),
        ({"retention": replace(RETENTION, last_boot=None)}, Verdict.EXEMPT),
        ({"installed": at("Tue 09:01")}, Verdict.EXEMPT),
        ({"all_of_its_host": (ROOT, replace(DATA, is_tagged=False))}, Verdict.BLOCKED),
        ({"all_of_its_host": (ROOT, replace(DATA, status="pending"))}, Verdict.CHANGING),
        ({"snapshot": replace(ROOT, status="pending")}, Verdict.CHANGING),
        ({"all_of_its_host": ()}, Verdict.UNKNOWN),
        ({"settings": "dry_run = true"}, Verdict.DUE),
        ({"control": Control(paused=True)}, Verdict.DUE),
    ],
)
def test_any_doubt_keeps_it_with_a_reason_and_no_message(changes, verdict):
    decision = judge(**changes)
    assert decision.action is Action.KEEP
    assert decision.verdict is verdict
    assert decision.reason
    assert not decision.findings


def test_one_that_the_termination_waited_for_expires_whatever_its_boot():
    assert judge(retention=replace(RETENTION, last_boot=None, saved=[ROOT.id])).action is Action.DELETE_SNAPSHOT


def test_after_a_crash_one_that_is_gone_enters_its_hosts_history():
    decision = judge("Thu 10:05", state=intend_deletion(judge()).state, snapshot=None, is_gone=True)
    (entry,) = decision.entries
    assert entry.event is Event.SNAPSHOT_DELETED
    assert entry.resource == HOST
    assert entry.at == at("Thu 10:00")
    assert decision.state == SnapshotState()


def test_after_a_crash_one_that_has_only_lost_its_tag_is_forgotten():
    decision = judge("Thu 10:05", state=intend_deletion(judge()).state, snapshot=None)
    assert decision.entries == ()
    assert decision.state == SnapshotState()

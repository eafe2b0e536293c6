from dataclasses import replace
from itertools import count

import pytest

from gpu_warden.aws.snapshots import Snapshots
from gpu_warden.core.decision import Action, Decision
from gpu_warden.core.facts.signals import activity_signals
from gpu_warden.core.units import DAY
from gpu_warden.kinds.endpoint.off_switch.rules.readings import RequestMetric
from gpu_warden.kinds.endpoint.rules.state import UnitState
from gpu_warden.kinds.host.check.rules import SampledWork
from gpu_warden.kinds.workload.parking.steps import WorkloadSteps
from gpu_warden.simulator.services.hosts.machine import IDLE, TRAINING, Load
from tests.faults.choices import ERASED, UPLOADING
from tests.faults.machine import explore, play_alone, totals
from tests.faults.promises import CLUSTER, JOB, RESTORING
from tests.faults.scenes import SCENES
from tests.faults.shortages import SHORTAGES
from tests.faults.world import QUEUE

real_snapshots = Snapshots.ours
real_when = Decision.when
real_signal = RequestMetric.signal
real_is_same = WorkloadSteps._is_same


def all_completed(self):
    return [replace(snapshot, status="completed") for snapshot in real_snapshots(self)]


def whatever_is_there(unit, scaling, now):
    return UnitState(created=unit.created, since=now, original=scaling.limits, count=unit.desired)


def all_of_it_is_theirs(state, unit, scaling, now):
    if scaling.limits in (state.original, *state.written):
        return state, ""
    return replace(state, original=scaling.limits, count=unit.desired, written=()), "Someone set its limits."


@property
def any_copy(state):
    return state.local_copy


def delete_every_copy(decision):
    is_free = decision.action is Action.KEEP and decision.host.is_down and decision.state.copies
    return replace(decision, action=Action.DELETE_COPY, doomed=decision.state.copies) if is_free else decision


@property
def all_expire(decision):
    return decision.policy.keep_snapshots


def two_days_later(decision, moment):
    return real_when(decision, moment + 2 * DAY)


def only_this_run(cap):
    return {key: at for key, at in cap._own.items() if at}


def whatever_it_is_now(steps, switch):
    real_is_same(steps, switch)
    return True


def only_the_cpu(activity, thresholds):
    return activity_signals(activity, thresholds)[:1]


def this_look(decision, park):
    return decision.now


def only_a_crowd(metric, series, period):
    return replace(real_signal(metric, series, period), threshold=100)


def no_member_holds_another(_, decisions, unjudged):
    return decisions


GOES_BLIND = ("at_the_deadline", "dev", [IDLE, Load(gpu=None)], 16, "throttle")
IS_UNTAGGED = ("at_the_deadline", "dev", [IDLE, TRAINING], 4, "untag")
CLOSING = ("by_the_clock", 16, "overlap")
IS_SNOOZED = ("by_the_clock", 1, "snooze")
BURST = ("in_a_burst", 2)
BREAK = ("while_snapshots_run", "one-time", "break")
PAUSE = ("while_snapshots_run", "one-time", "pause")
FAILURE = ("while_snapshots_run", "", "failure")
PROTECTED_PEER = ("in_a_group", {JOB: "c"}, "finished", UPLOADING, True)
UNTAGGED_WORKER = ("in_a_group", {CLUSTER: "d"}, None, TRAINING, False)
TYPES = ("with_local_data", "dev", ERASED, 2, "type")
WRITES_AFTER_COPY = ("with_local_data", "dev", {}, 5, "write")
RESTORE_FAILS = ("overnight", True, "break the restore", 2)
STARTS_WORK = ("with_local_data", "dev", ERASED, 2, "copy files off")
IS_UNLABELLED = ("in_a_cluster", 0, 6, "untag")
WORKS_AGAIN = ("in_a_cluster", 90, 16, "overlap")
UPLOADS = ("with_namesakes", "network", "upload")
SERVES = ("with_namesakes", "network", "serve")
HAS_LOCAL_VOLUME = ("with_namesakes", "local", "rest")
IS_REVERTED = ("while_parked", "dev", 6, "revert")
OPTS_OUT = ("while_parked", "inference", 0, "off")
IS_WOKEN = ("while_parked", "dev", 6, "wake")
WEEKS_PASS = ("weeks_later", 1)
NEW_TABLE = ("at_night", QUEUE, "new table")
NEW_MAXIMUM = ("at_night", QUEUE, "maximum")
IS_CALLED = ("before_a_deletion", "call", 16, "overlap")
IS_SHARED = ("before_a_deletion", "share it", 16, "overlap")
IS_RETAGGED = ("before_a_deletion", "dev", 4, "untag")
COMES_BACK = ("while_deleted", False, 1, "dev", 2)
ROUND_TRIP = ("there_and_back", False, 8)
AWAITS_ITS_HOURS = ("left_for_the_night",)
BORROWS = ("in_a_shortage", ("g5.xlarge",), True, 12, "stop")
OFF_SWITCH = "kinds.endpoint.off_switch.rules"


def test_the_promises_hold_through_random_faults():
    totals.clear()
    for number, scene in enumerate(SCENES):  # left to chance, so few stories would miss some scenes
        explore(3, number, openings=[scene])
    by_the_clock = ("StopNotebookInstance", "DeleteApp", "StopTrainingJob")
    on_hosts = ("StopInstances", "TerminateInstances", "gpu-warden-check", "gpu-warden-save")
    on_hosts += ("StartInstances", "started by hand", "restores: Success", "restores: Failed", "DeleteSnapshot")
    on_hosts += ("ModifyInstanceAttribute",)
    on_endpoints = ("DeleteEndpoint", "CreateEndpoint")
    for action in (
        *on_hosts,
        *by_the_clock,
        *on_endpoints,
        "PatchObject",
        "EvictPod",
        "TransactWriteItems",
        "UpdateAutoScalingGroup",
    ):
        assert totals[action] >= 2, action  # or the stories prove nothing


@pytest.mark.parametrize("short_of", SHORTAGES[2:], ids=["the last type is free", "none is"])
def test_a_host_ends_as_its_own_type_whichever_write_a_start_dies_after(short_of):
    for writes in range(1, 13):
        play_alone("in_a_shortage", short_of, True, writes, "leave")


@pytest.mark.parametrize("has_hours", [False, True])
def test_a_deleted_endpoint_comes_back_whole_whichever_write_a_run_dies_after(has_hours):
    for nth in count(1):
        fleet = play_alone("there_and_back", has_hours, nth)
        (plain,) = fleet.world.plain.all
        if not plain.has_met_a_crash:
            break
    counted = [call.operation for call in fleet.aws.calls.writes if plain.name in str(call.request)][: nth - 1]
    assert {"DeleteEndpoint", "CreateEndpoint", *RESTORING} <= set(counted)


@pytest.mark.parametrize(
    ("promise", "scene", "target", "replacement"),
    [
        ("1: it has not opted in", IS_UNTAGGED, "kinds.host.kind.HostKind.is_unchanged", lambda *_: True),
        ("2: its GPU was unknown", GOES_BLIND, "core.facts.signals.GPU_MAX_AGE", DAY),
        ("3: no warning", CLOSING, "chat.slack.service.SlackChat.deliver", lambda *_: None),
        ("3: it is snoozed", IS_SNOOZED, "core.policy.Policy.snoozed_after", lambda *_: False),
        ("3: somebody is typing", TYPES, "kinds.host.stop.rules.warning.held_by_host", lambda _: None),
        ("4: its snapshots have expired", BREAK, "kinds.host.stop.rules.warning.LONGEST_BREAK", 9 * DAY),
        ("4: the warning has expired", PAUSE, "core.policy.Policy.interruption_since", lambda *_: ""),
        ("5: a peer is busy", PROTECTED_PEER, "kinds.host.kind.HostKind.hold_for_group", no_member_holds_another),
        ("5: a peer works", UNTAGGED_WORKER, "core.facts.membership._MANAGERS", {}),
        ("6: a volume is not in", FAILURE, "aws.snapshots.Snapshots.ours", all_completed),
        ("6: its local data is lost", WRITES_AFTER_COPY, "kinds.host.model.state.HostState.current_copy", any_copy),
        ("6: .* never came back", RESTORE_FAILS, "kinds.host.model.answers.RestoreResult.has", lambda *_: True),
        ("6: .* has lost", RESTORE_FAILS, "kinds.host.decide.lifecycle.expire_copies", delete_every_copy),
        ("6: nobody called", WEEKS_PASS, "kinds.host.model.decision.HostDecision.snapshot_life", all_expire),
        ("6: Slack promised", WEEKS_PASS, "core.decision.Decision.when", two_days_later),
        ("3: it is at work", STARTS_WORK, "kinds.host.check.rules.sampled_work", lambda *_: SampledWork()),
        ("7: Slack never heard", BURST, "core.decision.Decision.with_news", lambda decision, *_, **__: decision),
        ("8 and 9: .* never stopped", BURST, "handlers.sweep.handler", lambda *_: None),
        ("9: the cap is passed", BURST, "engine.cap.ActionCap._recent", only_this_run),
        ("10: .* was billed", CLOSING, "core.money.ledger._ENDINGS", ()),
        (
            "1: it has not opted in",
            IS_UNLABELLED,
            "kinds.workload.parking.steps.WorkloadSteps._is_same",
            whatever_it_is_now,
        ),
        ("3: its GPU worked", WORKS_AGAIN, "core.stopping.idleness._last_work", lambda *_: None),
        ("3: it moved data", UPLOADS, "kinds.workload.readings.rules.signals.activity_signals", only_the_cpu),
        ("3: it had callers", SERVES, "kinds.workload.readings.rules.signals._is_server", lambda _: False),
        ("6: its only copy", HAS_LOCAL_VOLUME, "kinds.workload.cluster_api.volumes._is_on_one_node", lambda _: False),
        ("3: it was reverted", IS_REVERTED, "kinds.workload.parking.rules.parks.why_reverted", lambda *_: ""),
        ("10: .* was billed", IS_WOKEN, "kinds.workload.parking.rules.parks._last_seen_parked", this_look),
        ("11: .* left at zero", OPTS_OUT, "kinds.workload.parking.rules.waking._why_released", lambda *_: ""),
        ("1: it could not boot", BORROWS, "kinds.host.resize.specs.why_unfit", lambda *_: ""),
        ("11: its own type is not written", BORROWS, "kinds.host.resize.calls.TypeChange.write", lambda *_: None),
        ("11: .* is left as", BORROWS, "kinds.host.decide.lifecycle.follow_next_type", lambda decision: decision),
        ("11: .* our minimum of 0", NEW_TABLE, "kinds.endpoint.rules.lifecycle.as_found", whatever_is_there),
        ("11: .* our minimum of 0", NEW_MAXIMUM, "kinds.endpoint.rules.lifecycle.note_others", all_of_it_is_theirs),
        ("1: it has not opted in", IS_RETAGGED, "kinds.endpoint.kind.EndpointKind.is_unchanged", lambda *_: True),
        ("3: it had a request", IS_CALLED, f"{OFF_SWITCH}.readings.RequestMetric.signal", only_a_crowd),
        ("6: it could not be made again", IS_SHARED, f"{OFF_SWITCH}.idleness.obstacles", lambda *_: iter(())),
        ("10: .* was billed", COMES_BACK, "core.money.ledger._ENDINGS", ()),
        ("11: .* no way back", ROUND_TRIP, f"{OFF_SWITCH}.remaking.scaling_to_restore", lambda *_: []),
        ("11: .* left deleted", AWAITS_ITS_HOURS, "kinds.endpoint.leaving.is_awaited", lambda _: False),
    ],
    ids=lambda value: value if isinstance(value, str) and ": " in value else "",
)
def test_a_broken_safety_rule_is_caught(monkeypatch, promise, scene, target, replacement):
    play_alone(*scene)
    monkeypatch.setattr(f"gpu_warden.{target}", replacement)
    with pytest.raises(AssertionError, match=f"promises? {promise}"):
        play_alone(*scene)

import pytest

from gpu_warden.core.decision import Action
from gpu_warden.core.facts.ec2 import Protection
from gpu_warden.core.verdict import Verdict
from gpu_warden.kinds.host.decide.groups import hold_for_group
from tests.core.builders import DEV, findings
from tests.kinds.host.rules.observations import NO_METRICS, look, look_stopped, marked, snapshot, stopped, warned

JOB = {"gpu-warden:job": "llm"}
RAY = {"ray-cluster-name": "tune"}
MEMBER = {**DEV, **JOB}
BUSY = {"gpu_work": {"09:59": 90}}
PROTECTED = {"protection": Protection(stop_protected=True)}


def due(tags=MEMBER, *, id="i-1"):
    return look("10:00", id=id, state=warned(), tags=tags)


def peer(**changes):
    return look("10:00", **{"id": "i-2", "tags": MEMBER, **changes})


def saved():
    tags = {**marked("succeeded"), **JOB}
    return look_stopped("10:05", state=stopped(tags=tags), tags=tags, snapshots=[snapshot()])


def actions(*decisions, unjudged=()):
    return [decision.action for decision in hold_for_group(decisions, unjudged)]


def test_members_whose_waits_are_over_stop_together():
    assert actions(due(), due(id="i-2")) == [Action.STOP, Action.STOP]


def test_a_member_waits_out_the_warning_of_its_peer():
    assert actions(due(), peer()) == [Action.KEEP, Action.WARN]


@pytest.mark.parametrize(
    "other",
    [
        BUSY,
        {**BUSY, **PROTECTED},
        {"tags": {**marked("succeeded"), **JOB}, "cpu_work": {"09:55": 2}, **PROTECTED},
        {"recent_gpu": NO_METRICS},
        {"tags": JOB},
        {"tags": {**JOB, "gpu-warden": "watch"}},
        {"tags": {**MEMBER, "gpu-warden:snooze-until": "2027-01-12T12:00"}},
    ],
    ids=["busy", "protected and busy", "protected and uploading", "unknown", "not opted in", "watched", "snoozed"],
)
def test_a_peer_that_may_be_working_holds_the_stop_and_cancels_its_warning(other):
    member, _ = hold_for_group([due(), peer(**other)])
    assert (member.action, member.verdict, member.state.warned) == (Action.KEEP, Verdict.WAITING_FOR_JOB, None)
    assert "It waits for i-2" in member.reason


@pytest.mark.parametrize("other", [PROTECTED, {**BUSY, "tags": {**DEV, "gpu-warden:job": "vision"}}])
def test_a_quiet_protected_peer_or_another_job_holds_nobody_up(other):
    assert actions(due(), peer(**other)) == [Action.STOP, Action.KEEP]


@pytest.mark.parametrize("member", [due, saved])
def test_a_peer_that_could_not_be_judged_holds_stops_and_terminations(member):
    assert actions(member(), unjudged=[peer().host]) == [Action.KEEP]


def test_a_group_that_can_never_become_due_gives_one_finding():
    held = hold_for_group([due(), due(id="i-3"), peer(tags=JOB)])
    assert [findings(member) for member in held] == [["job"], [], []]


def test_a_working_peer_delays_a_termination_and_a_restarted_one_calls_it_off():
    assert actions(saved()) == [Action.TERMINATE]
    delayed, _ = hold_for_group([saved(), peer(**BUSY)])
    assert (delayed.action, findings(delayed)) == (Action.KEEP, [])
    called_off, _ = hold_for_group([saved(), look("10:05", id="i-2", tags=MEMBER, booted="10:02")])
    assert (called_off.action, called_off.state.retirement) == (Action.KEEP, None)


def test_the_nodes_of_a_cluster_are_left_to_its_tool_unless_alone_or_tagged_as_a_job():
    head, _ = hold_for_group([due({**DEV, **RAY}), peer(tags=RAY)])
    assert (head.action, head.verdict) == (Action.KEEP, Verdict.REPORT_ONLY)
    assert "ray down" in head.reason
    assert actions(due({**DEV, **RAY})) == [Action.STOP]
    assert actions(due({**MEMBER, **RAY}), due({**MEMBER, **RAY}, id="i-2")) == [Action.STOP, Action.STOP]

from dataclasses import replace

import pytest

from gpu_warden.core.control import Control
from gpu_warden.core.decision import Action
from gpu_warden.core.tags import Limits
from gpu_warden.kinds.endpoint.rules.facts import Scaling
from gpu_warden.kinds.endpoint.rules.writes import Verb, Write
from tests.core.builders import at, findings
from tests.kinds.endpoint.rules.observations import (
    CLOSED,
    ON_DEMAND,
    OWNERS,
    UNIT,
    UNREGISTERED,
    look,
    managed,
    stages,
    writes,
)

NO_HOURS = {"gpu-warden": "inference"}


def after_their_change(**change):
    """They change its autoscaling at night, while we have it at zero."""
    night = managed()
    return look("22:00", state=night["state"], scaling=replace(night["scaling"], **change), count=0)


@pytest.mark.parametrize(
    "why",
    [
        {"tags": {}},
        {"tags": {"gpu-warden": "watch"}},
        {"tags": {**ON_DEMAND, "gpu-warden:capacity": "many"}},
        {"stored_snooze": at("23:00")},
        {"settings": "dry_run = true"},
        {"control": Control(paused=True)},
    ],
)
def test_every_way_of_leaving_restores_the_autoscaling_of_its_owner(why):
    decision = look("22:00", count=0, **managed(), **why)
    assert (decision.action, stages(decision)[-1]) == (Action.RELEASE, OWNERS)
    assert decision.state.units[UNIT].original == (2, 4)


@pytest.mark.parametrize("tags", [ON_DEMAND, CLOSED])
def test_the_minimum_is_raised_before_the_wake_up_or_the_opening_goes(tags):
    decision = look("22:00", tags={}, count=0, **managed(tags=tags))
    at_risk = [stage for stage in stages(decision) if "gpu-warden-close-2000" in stage.actions or stage.limits.low == 0]
    assert {(stage.wakes, "gpu-warden-open-0740" in stage.actions) for stage in at_risk} == {(True, True)}


def test_an_endpoint_without_autoscaling_of_its_own_gets_its_count_back_before_ours_goes():
    decision = look("22:00", tags={}, count=0, **managed(scaling=UNREGISTERED))
    assert writes(decision)[-3:] == [Write(Verb.RESIZE, value=3), Write(Verb.DEREGISTER), Write(Verb.DELETE_ALARM)]


def test_a_release_that_broke_off_anywhere_is_completed_by_the_next_run():
    first = look("22:00", tags={}, count=0, **managed(tags=CLOSED))
    for stage in stages(first):
        assert stages(look("22:05", tags={}, state=first.state, scaling=stage))[-1] == OWNERS


def test_our_own_scheduled_action_is_not_taken_for_a_change_by_the_owner():
    day = managed("19:00")
    decision = look("19:59", state=day["state"], scaling=replace(day["scaling"], limits=Limits(0, 4)))
    assert (decision.state.units[UNIT].original, findings(decision)) == ((2, 4), [])


@pytest.mark.parametrize(("theirs", "stored"), [((1, 6), (1, 6)), ((0, 6), (2, 6)), ((0, 1), (1, 1))])
def test_their_new_limits_stand_but_our_minimum_is_never_stored_as_theirs(theirs, stored):
    decision = after_their_change(limits=Limits(*theirs))
    assert decision.state.units[UNIT].original == stored
    assert (stages(decision)[-1].limits, stages(decision)[-1].actions) == (stored, {})
    assert str(Limits(*stored)) in decision.findings[0].reason


@pytest.mark.parametrize("change", [{"suspended": True}, {"their_actions": ("nightly",)}])
def test_yielding_to_another_controller_undoes_our_night(change):
    decision = after_their_change(**change)
    assert (stages(decision)[-1].limits, findings(decision)) == ((2, 4), [f"yielded: {UNIT}"])


def test_the_count_is_put_back_if_they_remove_its_autoscaling_at_zero():
    decision = look("22:00", state=managed()["state"], scaling=Scaling(wake_alarm=True), count=0)
    assert writes(decision) == [Write(Verb.RESIZE, value=3), Write(Verb.DELETE_ALARM)]


@pytest.mark.parametrize(
    ("tags", "limits"), [(CLOSED, (2, 4)), ({"gpu-warden": "inference", "gpu-warden:capacity": "0-4"}, (1, 4))]
)
def test_a_new_table_does_not_take_the_zero_of_an_earlier_stack_for_the_owners(tags, limits):
    decision = look("22:00", tags={}, scaling=managed(tags=tags)["scaling"], count=0)
    assert stages(decision)[-1] == Scaling(limits=Limits(*limits))


@pytest.mark.parametrize(("count", "resized"), [(0, True), (1, False)])
def test_a_policy_of_theirs_is_trusted_to_move_the_count_but_not_to_leave_zero(count, resized):
    theirs = Scaling(limits=Limits(0, 4), their_policies=True)
    decision = look("22:00", tags={}, count=count, **managed(scaling=theirs))
    assert (Write(Verb.RESIZE, value=3) in writes(decision)) is resized


@pytest.mark.parametrize("owners", [OWNERS, UNREGISTERED])
def test_a_release_that_breaks_off_never_leaves_it_closed_without_an_opening(owners):
    release = look("22:00", tags={}, count=0, **managed(tags=CLOSED, scaling=owners))
    closed = [stage for stage in stages(release) if stage.limits == (0, 0)]
    assert closed
    assert all(any(action.limits.low for action in stage.actions.values()) for stage in closed)


@pytest.mark.parametrize(("low", "wakes"), [(0, True), (1, False)])
def test_our_tracking_gets_a_wake_up_if_their_new_minimum_lets_it_reach_zero(low, wakes):
    day = managed("10:00", tags=NO_HOURS)
    decision = look("11:00", tags=NO_HOURS, state=day["state"], scaling=replace(day["scaling"], limits=Limits(low, 9)))
    assert (stages(decision)[-1].limits, stages(decision)[-1].wakes) == ((low, 9), wakes)


@pytest.mark.parametrize("tags", [NO_HOURS, {}])
def test_the_count_is_put_back_if_our_tracking_reached_their_zero_and_they_remove_its_autoscaling(tags):
    day = managed("10:00", tags=NO_HOURS)
    yielded = look("11:00", tags=NO_HOURS, state=day["state"], scaling=replace(day["scaling"], limits=Limits(0, 9)))
    decision = look("12:00", tags=tags, state=yielded.state, scaling=UNREGISTERED, count=0)
    assert writes(decision) == [Write(Verb.RESIZE, value=3)]


@pytest.mark.parametrize(("now", "count", "stored"), [("21:00", 1, 3), ("21:00", 4, 4), ("10:00", 1, 1)])
def test_a_count_on_its_way_down_for_the_night_is_not_stored_as_theirs(now, count, stored):
    decision = look(now, state=managed(now)["state"], scaling=UNREGISTERED, count=count)
    assert decision.state.units[UNIT].count == stored


def test_a_zero_that_an_earlier_release_stored_on_yielding_does_not_outlive_the_yielding():
    yielded = after_their_change(limits=Limits(1, 6))
    stored = replace(yielded.state.units[UNIT], original=Limits(0, 6), count=0)
    resumed = look(
        "22:30", tags=CLOSED, state=replace(yielded.state, units={UNIT: stored}), scaling=Scaling(Limits(0, 6))
    )
    left = look("23:00", tags={}, state=resumed.state, scaling=stages(resumed)[-1], count=0)
    assert Write(Verb.RESIZE, value=1) in writes(left)


@pytest.mark.parametrize("removed", [False, True])
def test_a_failed_component_at_zero_is_released_only_once_its_count_can_be_put_back(removed):
    night = managed(scaling=UNREGISTERED)
    scaling = UNREGISTERED if removed else night["scaling"]
    waiting = look("22:00", tags={}, state=night["state"], scaling=scaling, count=0, failed=True)
    assert (writes(waiting), findings(waiting)) == ([], [f"failed: {UNIT}"])
    repaired = look("23:00", tags={}, state=waiting.state, scaling=scaling, count=0)
    assert Write(Verb.RESIZE, value=3) in writes(repaired)


def test_a_failed_component_is_released_at_once_if_the_owners_minimum_will_raise_it():
    assert stages(look("22:00", tags={}, count=0, failed=True, **managed()))[-1] == OWNERS


@pytest.mark.parametrize("owners", [OWNERS, UNREGISTERED])
@pytest.mark.parametrize("tags", [ON_DEMAND, CLOSED])
def test_a_new_table_finishes_a_release_that_broke_off_without_keeping_our_zero(tags, owners):
    release = look("22:00", tags={}, count=0, **managed(tags=tags, scaling=owners))
    for stage in stages(release):
        left = stages(look("22:05", tags={}, count=0, scaling=stage))[-1]
        assert left.limits is None or left.limits.low == 2

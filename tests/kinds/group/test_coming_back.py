"""A group at zero always gets its sizes back, whatever fails."""

import pytest
from botocore.exceptions import ClientError

from gpu_warden.clock import now
from gpu_warden.core.resource import Resource
from gpu_warden.core.units import HOUR
from gpu_warden.operations.control.snooze import snooze
from gpu_warden.simulator.services.groups import NO_CAPACITY
from gpu_warden.simulator.services.hosts.machine import TRAINING
from tests.kinds.endpoint.stories import delete_stack
from tests.kinds.group.stories import (
    AT_ZERO,
    ID,
    MARKER,
    OWN,
    TO_ZERO,
    at_zero,
    codes,
    owner_sets,
    saved_hours,
    serving,
    writes,
)
from tests.stories import HOURS, events, lose_record, once_before, pause, posted, said, store

WAYS_OUT = {
    "off": lambda aws, group: group.tags.update({"gpu-warden": "off"}),
    "untagged": lambda aws, group: group.tags.pop("gpu-warden"),
    "watch": lambda aws, group: group.tags.update({"gpu-warden": "watch"}),
    "no hours": lambda aws, group: group.tags.pop(HOURS),
    "unreadable hours": lambda aws, group: group.tags.update({HOURS: "whenever"}),
    "longer hours": lambda aws, group: group.tags.update({HOURS: "daily 08:00-20:00"}),
    "a manager": lambda aws, group: group.tags.update({"AmazonECSManaged": ""}),
    "no marker": lambda aws, group: group.tags.pop(MARKER),
    "snooze": lambda aws, group: snooze(aws.deployment, Resource(ID), now() + HOUR, "A test"),
    "pause": lambda aws, group: pause(aws),
    "dry run": lambda aws, group: aws.deploy("dry_run = true"),
}


@pytest.mark.parametrize("way", WAYS_OUT)
def test_it_comes_back_at_the_next_sweep(aws, way):
    group = at_zero(aws)
    WAYS_OUT[way](aws, group)
    aws.run(70)
    assert group.sizes == OWN
    assert MARKER not in group.tags
    assert not group.one_time
    assert saved_hours(aws) == pytest.approx(2 * 5 / 60)


@pytest.mark.parametrize(("role", "back_at"), [("inference", 160), ("off", 45)])
def test_the_marker_stands_in_for_a_lost_record(aws, role, back_at):
    group = at_zero(aws)
    lose_record(aws, "group", ID)
    group.tags["gpu-warden"] = role
    aws.run(170)
    assert group.sizes == OWN
    assert group.members[0].launched == aws.at(back_at)
    assert saved_hours(aws) == pytest.approx(2 * (back_at - 40) / 60)


def test_a_marker_that_was_copied_starts_nothing(aws):
    original = at_zero(aws)
    copy = aws.group("copy", tags=dict(original.tags), minimum=0, desired=0, created=now())
    aws.run(170)
    assert copy.sizes == AT_ZERO
    assert posted(aws, "group/copy", "sizes-unknown") == [45]


@pytest.mark.parametrize(
    ("change", "sizes"),
    [
        ({"MinSize": 3, "DesiredCapacity": 3}, (3, 3, 4)),
        ({"DesiredCapacity": 3}, (1, 3, 4)),
        ({"MaxSize": 1}, (1, 1, 1)),
    ],
)
def test_what_its_owner_set_meanwhile_is_kept(aws, change, sizes):
    group = at_zero(aws)
    group.load = TRAINING
    owner_sets(aws, group, **change)
    aws.run(170)
    assert group.sizes == sizes
    assert MARKER not in group.tags
    assert not group.one_time


def test_an_owners_resize_ends_the_savings_when_it_was_made_and_not_when_it_was_seen(aws):
    group = at_zero(aws)
    owner_sets(aws, group, DesiredCapacity=1)
    aws.wait(70)
    aws.run(71)
    assert saved_hours(aws) == pytest.approx(2 * 1 / 60)


def test_a_resize_just_before_ours_is_kept(aws):
    group = at_zero(aws)
    aws.run(160)
    once_before(aws, "PutItem", lambda: owner_sets(aws, group, MinSize=3))
    aws.run(170)
    assert group.sizes == (3, 3, 4)


def test_a_listing_from_before_our_call_does_not_pass_for_a_resize(aws):
    group = serving(aws)
    aws.run(36)
    stale = {"MinSize": 1, "DesiredCapacity": 2}
    group.more |= stale
    aws.invoke("sweep")
    group.more = {key: value for key, value in group.more.items() if key not in stale}
    assert MARKER in group.tags
    aws.run(161)
    assert group.sizes == OWN


def test_a_group_that_its_owner_set_to_zero_is_not_ours(aws):
    serving(aws, minimum=0, desired=0)
    aws.run(200)
    assert writes(aws) == []
    assert codes(aws) == []


@pytest.mark.parametrize("is_made_again", [False, True])
def test_a_deleted_group_is_forgotten_and_its_namesake_is_not_resized(aws, is_made_again):
    at_zero(aws)
    del aws.auto_scaling.groups["serving"]
    if is_made_again:
        serving(aws, minimum=0, desired=0, created=now())
    aws.run(170)
    assert writes(aws) == TO_ZERO
    assert events(aws, ID)[-1] == "gone"
    assert aws.records("group").all() == []


def test_members_that_do_not_come_back_are_a_finding_until_they_do(aws):
    at_zero(aws)
    aws.ec2.sold_out = True
    aws.run(200)
    assert posted(aws, ID, "not-back") == [180]
    assert NO_CAPACITY in said(aws, ID)
    aws.ec2.sold_out = False
    aws.run(210)
    assert aws.records("group").all() == []


def writes_of_the_sweep(aws, minute):
    aws.run(minute)
    aws.calls.writes.clear()
    aws.run(minute + 1)
    return len(aws.calls.writes)


WRITES = {35: 9, 160: 7}  # by the minute of the sweep: going to zero, and coming back


def test_the_crashes_below_reach_every_write(aws):
    serving(aws)
    assert {minute: writes_of_the_sweep(aws, minute) for minute in WRITES} == WRITES


@pytest.mark.parametrize("then", ["nothing", "opt out", "lose its record"])
@pytest.mark.parametrize(("minute", "nth"), [(at, nth) for at, count in WRITES.items() for nth in range(1, count + 1)])
def test_a_crash_after_any_write_loses_no_sizes(aws, minute, nth, then):
    group = serving(aws)
    first = list(group.members)
    aws.run(min(minute, 41))
    aws.wait(minute)
    aws.calls.crash_after_writes = nth
    aws.run(minute + 1)
    assert aws.calls.crash_after_writes is None
    if then == "opt out":
        del group.tags["gpu-warden"]
    if then == "lose its record":
        lose_record(aws, "group", ID)
    aws.run(minute + 30)
    if minute == 35:
        assert group.sizes == (OWN if then == "opt out" else AT_ZERO)
        aws.wait(160)
    aws.run(190)
    assert group.sizes == OWN
    assert MARKER not in group.tags
    assert not group.one_time
    assert aws.records("group").all() == []
    unbilled = (new.launched - old.changes[-1][0] for old, new in zip(first, group.members, strict=True) if old.changes)
    assert saved_hours(aws) <= sum(span / HOUR for span in unbilled)


@pytest.mark.parametrize("operation", TO_ZERO)
def test_a_denied_zero_is_one_finding_leaves_no_marker_and_is_not_warned_of_again(aws, operation):
    group = serving(aws)
    aws.calls.refuse(operation, "AccessDenied", status=403)
    aws.run(120)
    assert group.sizes == OWN
    assert MARKER not in group.tags
    assert not group.one_time
    assert codes(aws) == ["stop-warning", "refused"]
    assert saved_hours(aws) == 0


def test_a_refused_return_says_how_to_do_it_by_hand_and_is_tried_again(aws):
    group = at_zero(aws)
    aws.calls.refuse("UpdateAutoScalingGroup", "ScalingActivityInProgress")
    aws.run(175)
    assert posted(aws, ID, "refused") == [160]
    assert "--min-size 1 --desired-capacity 2" in said(aws, ID)
    aws.calls.before.clear()
    aws.run(176)
    assert group.sizes == OWN


def test_a_marker_that_cannot_be_removed_does_not_hold_the_sizes_back(aws):
    group = at_zero(aws)
    aws.calls.refuse("DeleteTags", "AccessDenied", status=403)
    aws.run(180)
    assert group.sizes == OWN
    assert posted(aws, ID, "refused") == [160]


def test_a_group_at_zero_that_cannot_be_described_is_not_taken_for_deleted(aws):
    group = at_zero(aws)
    aws.calls.refuse("DescribeAutoScalingGroups", "AccessDenied", status=403)
    aws.run(170)
    assert posted(aws, ID, "unchecked") == [45]
    assert "--min-size 1 --desired-capacity 2" in said(aws, ID)
    aws.calls.before.clear()
    aws.run(171)
    assert group.sizes == OWN


@pytest.mark.with_failures
def test_it_comes_back_even_if_hosts_cannot_be_listed(aws):
    group = at_zero(aws)
    aws.calls.refuse("DescribeInstances", "UnauthorizedOperation", status=403)
    aws.wait(160)
    with pytest.raises(ClientError):
        aws.invoke("sweep")
    assert group.sizes == OWN


@pytest.mark.parametrize("has_its_record", [True, False])
def test_deleting_the_stack_brings_it_back(aws, has_its_record):
    group = at_zero(aws)
    other = serving(aws, name="other")
    if not has_its_record:
        lose_record(aws, "group", ID)
    assert delete_stack(aws)["Status"] == "SUCCESS"
    assert (group.sizes, other.sizes) == (OWN, OWN)
    assert MARKER not in group.tags
    assert not group.one_time


@pytest.mark.with_failures
@pytest.mark.parametrize("fault", ["UpdateAutoScalingGroup", "DescribeAutoScalingGroups", "DeleteTags", "damage"])
def test_the_deletion_fails_naming_a_group_that_is_still_ours(aws, fault):
    at_zero(aws)
    if fault == "damage":
        store(aws, "group", ID, "damaged")
    aws.calls.refuse(fault, "AccessDenied", status=403)
    answer = delete_stack(aws)
    assert answer["Status"] == "FAILED"
    assert ID in answer["Reason"]


def test_an_account_that_forbids_auto_scaling_can_delete_its_stack(aws):
    aws.calls.refuse("DescribeAutoScalingGroups", "AccessDenied", status=403)
    assert delete_stack(aws)["Status"] == "SUCCESS"


def test_sizes_that_its_owner_sets_and_then_opts_out_with_stay(aws):
    group = at_zero(aws, minimum=3, desired=4)
    owner_sets(aws, group, MinSize=1, DesiredCapacity=1)
    del group.tags["gpu-warden"]
    aws.run(200)
    assert (group.sizes[:2], MARKER in group.tags, list(group.one_time)) == ((1, 1), False, [])


def test_sizes_that_its_owner_sets_after_the_opening_stay(aws):
    group = at_zero(aws, minimum=1, desired=4)
    owner_sets(aws, group, MaxSize=0)
    aws.run(200)
    owner_sets(aws, group, MinSize=1, DesiredCapacity=1, MaxSize=8)
    aws.run(220)
    assert group.sizes == (1, 1, 8)


def test_a_group_that_left_with_new_sizes_is_owed_nothing(aws):
    group = at_zero(aws, minimum=1, desired=4)
    group.tags.clear()
    owner_sets(aws, group, MinSize=1, DesiredCapacity=1)
    group.one_time.clear()
    aws.run(60)
    assert (delete_stack(aws)["Status"], group.sizes[:2]) == ("SUCCESS", (1, 1))


def test_a_refused_removal_of_our_action_is_tried_again(aws):
    group = at_zero(aws, minimum=0, desired=4)
    del group.tags[MARKER]
    group.tags["gpu-warden:idle-after"] = "never"
    aws.calls.refuse("DeleteScheduledAction", "Throttling")
    aws.run(46)
    aws.calls.before.clear()
    aws.run(200)
    assert (group.sizes[:2], list(group.one_time)) == ((0, 4), [])


def test_our_actions_minimum_is_undone_also_if_someone_has_scaled_it_up(aws):
    group = serving(aws, minimum=1, desired=4, maximum=8)
    aws.run(41)
    aws.wait(182)
    owner_sets(aws, group, DesiredCapacity=5)
    aws.run(200)
    assert group.sizes == (1, 5, 8)


def test_our_minimum_of_zero_goes_also_when_its_owners_desired_capacity_stays(aws):
    group = at_zero(aws, minimum=3, desired=4)
    owner_sets(aws, group, DesiredCapacity=1)
    del group.tags["gpu-warden"]
    aws.run(60)
    assert group.sizes[:2] == (1, 1)

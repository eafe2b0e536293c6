"""People and other tools change a group while it is at our zero."""

import pytest

from gpu_warden.core.units import DAY, MINUTE, iso
from gpu_warden.simulator.services.hosts.machine import TRAINING
from tests.kinds.group.stories import AT_ZERO, ID, MARKER, OWN, at_zero, codes, owner_sets, saved_hours, serving, writes
from tests.stories import HOURS, lose_record, posted, said, store

BY_HAND = "--auto-scaling-group-name serving --region us-east-1 --min-size 1 --desired-capacity 2"


@pytest.mark.parametrize("then", ["it idles", "it works", "it is set to zero"])
def test_a_smaller_size_at_night_ends_the_savings_and_not_its_own_sizes(aws, then):
    group = at_zero(aws, minimum=3, desired=4)
    owner_sets(aws, group, DesiredCapacity=1)
    aws.run(60)
    if then == "it works":
        group.members[0].work(TRAINING, aws.at(60))
    if then == "it is set to zero":
        owner_sets(aws, group, DesiredCapacity=0)
    aws.run(155)
    assert group.sizes == ((0, 1, 4) if then == "it works" else AT_ZERO)
    assert (saved_hours(aws) > 0.1) == (then == "it idles")
    aws.run(161)
    assert group.sizes == (3, 4, 4)
    assert (MARKER in group.tags, group.one_time) == (False, {})


def test_it_opens_without_any_of_its_tags_and_slack_has_the_commands(aws):
    group = at_zero(aws)
    group.tags.clear()
    aws.calls.writes.clear()
    aws.run(200)
    assert (group.sizes, writes(aws)) == ((2, 2, 4), [])
    assert posted(aws, ID, "out-of-reach") == [45]
    assert BY_HAND in said(aws, ID)
    assert "delete-scheduled-action" in said(aws, ID)
    assert aws.records("group").all() == []


@pytest.mark.with_failures
def test_it_opens_with_a_damaged_record_and_slack_has_the_command(aws):
    group = at_zero(aws)
    store(aws, "group", ID, "damaged")
    aws.run(190)
    assert group.sizes == (2, 2, 4)
    assert codes(aws).count("lost-record") == 1
    assert BY_HAND in said(aws, "serving")
    lose_record(aws, "group", ID)
    aws.run(205)
    assert group.sizes == OWN
    assert aws.records("group").all() == []


def test_it_opens_without_a_sweep_and_then_gets_its_own_minimum(aws):
    group = at_zero(aws)
    aws.wait(185)
    assert group.sizes == (2, 2, 4)
    aws.run(186)
    assert group.sizes == OWN
    assert codes(aws) == ["stop-warning", "stopped"]


def test_the_scheduled_action_follows_its_hours(aws):
    group = at_zero(aws)
    group.tags[HOURS] = "daily 15:00-10:30"
    aws.run(60)
    assert [action["StartTime"] for action in group.one_time.values()] == [aws.at(300)]
    assert writes(aws).count("PutScheduledUpdateGroupAction") == 2


def test_a_scheduled_action_that_cannot_be_moved_is_one_finding(aws):
    at_zero(aws).tags[HOURS] = "daily 15:00-10:30"
    aws.calls.refuse("PutScheduledUpdateGroupAction", "AccessDenied", status=403)
    aws.run(70)
    assert posted(aws, ID, "refused") == [45]


def test_a_maximum_of_zero_at_opening_is_a_finding_and_its_sizes_wait(aws):
    group = at_zero(aws)
    owner_sets(aws, group, MaxSize=0)
    aws.run(190)
    assert posted(aws, ID, "no-room") == [160]
    assert f"{BY_HAND} --max-size 2" in said(aws, ID)
    owner_sets(aws, group, MaxSize=4)
    aws.run(196)
    assert group.sizes == OWN


def test_a_crash_after_the_resize_and_then_the_loss_of_its_marker(aws):
    group = serving(aws)
    aws.run(35)
    aws.calls.before.append(
        lambda call: call.request.get("DesiredCapacity") == 0 and setattr(aws.calls, "crash_after_writes", 1)
    )
    aws.run(36)
    assert (group.sizes, codes(aws)) == (AT_ZERO, ["stop-warning"])
    del group.tags[MARKER]
    aws.run(50)
    assert group.sizes == OWN


@pytest.mark.parametrize("by", ["removing our tag", "resizing"])
def test_a_tool_that_undoes_each_zero_holds_it_up_for_a_week(aws, by):
    group = serving(aws, tags={HOURS: "daily 22:30-10:30"})
    for minute in range(2, 400, 5):
        aws.run(minute)
        if by == "removing our tag":
            group.tags.pop(MARKER, None)
        elif not group.desired:
            owner_sets(aws, group, MinSize=1, DesiredCapacity=2)
    assert (codes(aws).count("stopped"), codes(aws).count("undone")) == (3, 1)
    later = 7 * DAY // MINUTE + 400
    aws.wait(later)
    aws.run(later + 30)
    assert group.sizes == AT_ZERO


def test_a_marker_alone_resizes_nothing(aws):
    group = aws.group("plain", None, minimum=0, desired=0)
    group.tags[MARKER] = f"min=4 desired=4 created={iso(group.created)}"
    aws.run(20)
    assert (writes(aws), codes(aws)) == ([], ["stray-marker"])


def test_a_marker_that_cannot_be_removed_does_not_undo_a_resize_by_day(aws):
    group = at_zero(aws)
    aws.calls.refuse("DeleteTags", "AccessDenied", status=403)
    aws.run(185)
    owner_sets(aws, group, DesiredCapacity=1)
    aws.run(200)
    assert group.sizes == (1, 1, 4)

"""Going to zero, and what keeps a group up."""

from collections import Counter

import pytest

from gpu_warden.clock import now
from gpu_warden.core.finding import UNREADABLE_TAG
from gpu_warden.core.money.stop_tally import StopTally
from gpu_warden.core.resource import Resource
from gpu_warden.core.units import HOUR, MINUTE
from gpu_warden.core.verdict import Verdict
from gpu_warden.operations.control.snooze import snooze
from gpu_warden.operations.savings import savings_between
from gpu_warden.operations.status.overview import status
from gpu_warden.simulator.services.groups import IMAGE, TEMPLATE
from gpu_warden.simulator.services.hosts.machine import IDLE, TRAINING, Load
from tests.kinds.group.stories import (
    AT_ZERO,
    CLEANING_UP,
    ID,
    MARKER,
    OWN,
    PRICE,
    TO_ZERO,
    codes,
    left_at,
    saved_hours,
    serving,
    writes,
)
from tests.stories import events, once_before, pause, posted, posts, reserved_instance, said, store, told


@pytest.mark.parametrize("member_tags", [{}, {"gpu-warden": "inference", "gpu-warden:hours": "daily 13:00-10:30"}])
def test_a_night(aws, member_tags):
    group = serving(aws, member_tags=member_tags)
    members = list(group.members)
    aws.run(160)
    assert group.sizes == AT_ZERO
    assert group.tags[MARKER].startswith("min=1 desired=2 ")
    assert posted(aws, ID, "stop-warning") == [20]
    assert "terminated with their disks" in posts(aws, ID, "stop-warning")[0].text
    assert left_at(aws, members) == [35, 35]  # when CPU readings from the end of its warning have come

    aws.run(240)
    assert group.sizes == OWN
    assert [member.launched for member in group.members] == [aws.at(160)] * 2
    assert writes(aws) == [*TO_ZERO, "UpdateAutoScalingGroup", *CLEANING_UP]
    assert group.one_time == {}
    assert codes(aws) == ["stop-warning", "stopped"]
    assert events(aws, ID) == ["warned", "stopped", "scaled", "started"]
    assert aws.records("group").all() == []
    savings = savings_between(aws.deployment, aws.start, now())
    assert savings.gross == pytest.approx(2 * PRICE * (160 - 40) / 60)


def test_it_writes_only_the_minimum_and_the_desired_capacity(aws):
    serving(aws)
    aws.run(36)
    (update,) = (call.request for call in aws.calls.writes if call.operation == "UpdateAutoScalingGroup")
    assert update == {"AutoScalingGroupName": "serving", "MinSize": 0, "DesiredCapacity": 0}


@pytest.mark.parametrize(("load", "leaves"), [(Load(gpu=60), 80), (Load(cores=3), 85), (Load(network=50), 85)])
def test_one_working_member_keeps_all_up(aws, load, leaves):
    group = serving(aws)
    members = list(group.members)
    members[1].work(load, aws.at(-30))
    members[1].work(IDLE, aws.at(60))
    aws.run(100)
    assert left_at(aws, members) == [leaves] * 2
    assert posted(aws, ID, "stop-warning")[0] >= 65


def test_work_during_the_warning_needs_a_new_one(aws):
    group = serving(aws)
    members = list(group.members)
    members[0].work(TRAINING, aws.at(26))
    members[0].work(IDLE, aws.at(27))
    aws.run(60)
    assert posted(aws, ID, "stop-warning") == [20, 35]
    assert left_at(aws, members) == [50, 50]


def test_a_member_without_gpu_metrics_is_one_finding_for_many_nights(aws):
    group = serving(aws, layout="none")
    aws.run(60)
    for minute in (200, 1500):
        aws.wait(minute)
        aws.invoke("sweep")
    assert writes(aws) == []
    assert codes(aws) == ["blind"]
    assert "$2.01" in said(aws, group.members[0].id)


def test_no_warning_no_zero(aws):
    group = serving(aws)
    aws.slack.status = 503
    aws.run(60)
    assert group.sizes == OWN
    aws.slack.status = 200
    aws.run(76)
    assert group.sizes == AT_ZERO


def snooze_member(aws, group):
    snooze(aws.deployment, Resource(group.members[0].id), now() + 9 * HOUR, "A test")


def by_configuration(aws, group):
    group.more = {"LaunchConfigurationName": "old"}


def with_an_override(aws, group):
    template = {"LaunchTemplateSpecification": group.more["LaunchTemplate"], "Overrides": [{"ImageId": "ami-0dead"}]}
    group.more = {"MixedInstancesPolicy": {"LaunchTemplate": template}}


HOLDS = [
    ("scaling-policy", lambda aws, group: group.policies.append("by-load")),
    ("scheduled-action", lambda aws, group: group.schedules.append("mornings")),
    ("refreshing", lambda aws, group: group.refreshes.extend(["Baking", "Successful"])),
    ("cannot-launch", lambda aws, group: aws.ec2.templates.pop(TEMPLATE)),
    ("cannot-launch", lambda aws, group: aws.ec2.group_images.pop(IMAGE)),
    ("cannot-launch", lambda aws, group: aws.ec2.group_images.update({IMAGE: "disabled"})),
    ("cannot-launch", lambda aws, group: group.more["LaunchTemplate"].update(Version="7")),
    ("cannot-launch", by_configuration),
    ("cannot-launch", with_an_override),
    ("protected", lambda aws, group: group.protected.add(group.members[0].id)),
    ("protected", lambda aws, group: setattr(group.members[1], "termination_protected", True)),
    ("protected", lambda aws, group: setattr(group.members[1], "stop_protected", True)),
    ("member-snoozed", snooze_member),
    ("member-opted-out", lambda aws, group: group.members[0].tags.update({"gpu-warden": "off"})),
    ("out-of-service", lambda aws, group: group.lifecycles.update({group.members[0].id: "Standby"})),
    ("warm-pool", lambda aws, group: group.more.update(WarmPoolConfiguration={})),
    ("suspended", lambda aws, group: group.suspended.append("Launch")),
    ("suspended", lambda aws, group: group.suspended.append("ScheduledActions")),
    ("managed", lambda aws, group: group.more.update(Operator={"Principal": "ecs.amazonaws.com"})),
]


@pytest.mark.parametrize(("code", "arrange"), HOLDS)
def test_what_holds_it_up_is_one_finding_with_its_price_and_no_warning(aws, code, arrange):
    group = serving(aws)
    arrange(aws, group)
    aws.run(50)
    assert writes(aws) == []
    assert codes(aws) == [code]
    assert all("$2.01" in said(aws, member.id) for member in group.members)


@pytest.mark.parametrize(("code", "arrange"), HOLDS)
def test_what_comes_between_the_decision_and_the_call_holds_it_up_too(aws, code, arrange):
    group = serving(aws)
    aws.run(35)
    once_before(aws, "PutItem", lambda: arrange(aws, group))
    aws.run(50)
    assert group.sizes == OWN
    assert MARKER not in group.tags
    assert codes(aws)[-1] == code


@pytest.mark.parametrize("whose", ["group", "member"])
def test_an_opt_out_after_the_marker_is_written_still_counts(aws, whose):
    group = serving(aws)
    tags = group.tags if whose == "group" else group.members[0].tags
    once_before(aws, "CreateOrUpdateTags", lambda: tags.update({"gpu-warden": "off"}))
    aws.run(50)
    assert writes(aws) == [*TO_ZERO[:2], *CLEANING_UP]


def test_a_launch_configuration_and_an_old_refresh_hold_nothing_up(aws):
    aws.auto_scaling.configurations["old"] = IMAGE
    group = serving(aws, more={"LaunchConfigurationName": "old"}, refreshes=["Successful"])
    aws.run(36)
    assert group.sizes == AT_ZERO


@pytest.mark.with_failures
def test_a_member_whose_record_is_damaged_may_be_snoozed(aws):
    group = serving(aws)
    store(aws, "host", group.members[0].id, "damaged")
    aws.run(50)
    assert codes(aws) == ["unchecked"]


def test_a_replaced_member_needs_a_new_warning_after_the_longer_window(aws):
    group = serving(aws)
    aws.run(30)
    aws.wait(31)
    group.members[0].become("terminated", now())
    aws.wait(32)
    aws.run(110)
    assert posted(aws, ID, "stop-warning") == [20, 85]


@pytest.mark.parametrize("how", ["watch", "dry run"])
def test_a_trial_says_what_would_be_done_and_saved(aws, how):
    aws.deploy(f"dry_run = {str(how == 'dry run').lower()}")
    serving(aws, "watch" if how == "watch" else "inference")
    aws.run(90)
    assert writes(aws) == []
    assert codes(aws) == ["would"]
    assert "terminated with their disks" in said(aws, ID)
    savings = savings_between(aws.deployment, aws.start, now())
    assert savings.gross == 0
    assert savings.if_acted_on().gross == pytest.approx(2 * PRICE)


def test_a_pause_voids_its_warning(aws):
    serving(aws)
    aws.run(22)
    pause(aws)
    aws.run(27)
    pause(aws, False)
    aws.run(46)
    assert posted(aws, ID, "stop-warning") == [20, 30]
    assert posted(aws, ID, "stopped") == [45]


def test_it_takes_a_place_under_the_cap(aws):
    aws.deploy("max_actions_per_sweep = 1")
    groups = [serving(aws, name=name) for name in "ab"]
    aws.run(36)
    assert sorted(group.sizes for group in groups) == [AT_ZERO, OWN]


def test_only_members_that_left_earn_and_one_that_stays_is_a_finding(aws):
    group = serving(aws)
    once_before(aws, "UpdateAutoScalingGroup", lambda: group.protected.add(group.members[0].id))
    aws.run(100)
    assert saved_hours(aws) == pytest.approx(1)
    assert posted(aws, ID, "members-stay") == [95]


def test_members_earn_nothing_while_they_drain(aws):
    serving(aws, draining=28 * MINUTE)
    aws.run(95)
    assert saved_hours(aws) == pytest.approx(2 * 0.5)


def test_tagged_members_of_an_untagged_group_get_one_finding_however_they_come_and_go(aws):
    group = serving(aws, None, member_tags={"gpu-warden": "dev"}, desired=3)
    first = list(group.members)
    for until, sizes in ((80, (0, 0)), (100, (0, 4)), (200, (0, 4))):
        aws.run(until)
        group.minimum, group.desired = sizes
    assert codes(aws) == ["report-only"]
    assert [told(aws, member.id) for member in first] == [[0]] * 3
    assert writes(aws) == []


@pytest.mark.parametrize("is_refused", [False, True])
def test_a_group_that_cannot_be_described_is_reported_by_its_members_and_harms_no_host(aws, is_refused):
    members = [aws.host(tags={"aws:autoscaling:groupName": "pool"}) for _ in range(2)]
    other = aws.host()
    if is_refused:
        aws.calls.refuse("DescribeAutoScalingGroups", "AccessDenied", status=403)
    aws.run(80)
    assert [told(aws, member.id) for member in members] == [[0], [0]]
    assert other.state == "stopped"


def test_a_group_with_no_tag_or_with_off_is_never_mentioned(aws):
    aws.group("plain", None)
    serving(aws, "off", member_tags={"gpu-warden": "inference"})
    aws.run(60)
    assert codes(aws) == []
    assert writes(aws) == []


def test_a_group_that_is_being_deleted_is_left_in_peace(aws):
    serving(aws, member_tags={"gpu-warden": "inference"}).more["Status"] = "Delete in progress"
    aws.run(40)
    assert codes(aws) == []


def test_a_misspelt_key_is_a_finding(aws):
    aws.group("serving", None, tags={"gpu_warden": "inference"})
    aws.run(10)
    assert codes(aws) == ["tag"]


@pytest.mark.with_failures
def test_an_odd_group_fails_alone(aws):
    odd, other = serving(aws, name="odd"), serving(aws)
    odd.more["MinSize"] = None
    aws.run(36)
    assert (odd.sizes, other.sizes) == (OWN, AT_ZERO)


def test_by_day_a_group_adds_no_call_if_its_members_are_tagged(aws):
    def calls_of_a_sweep():
        aws.invoke("sweep")
        aws.calls.counts.clear()
        aws.invoke("sweep")
        return Counter(aws.calls.counts)

    without = calls_of_a_sweep()
    serving(aws, member_tags={"gpu-warden": "inference"})
    assert calls_of_a_sweep() == without


def test_a_group_that_is_tagged_dev_is_left_as_it_is_and_told_why(aws):
    serving(aws, "dev")
    aws.run(120)
    assert (writes(aws), codes(aws)) == ([], [UNREADABLE_TAG])


def test_a_member_that_has_its_groups_role_is_not_called_unreadable(aws):
    serving(aws, member_tags={"gpu-warden": "inference"})
    of_hosts = [decision.verdict for decision in status(aws.as_a_person()) if decision.resource.id.startswith("i-")]
    assert set(of_hosts) == {Verdict.REPORT_ONLY}


@pytest.mark.parametrize("role", ["inference", "watch"])
@pytest.mark.parametrize("reserved", [["g5.xlarge", "g4dn.xlarge"], ["g4dn.xlarge"]])
def test_each_type_earns_only_what_its_reservation_leaves(aws, role, reserved):
    serving(aws, role).members[0].type = "g4dn.xlarge"
    aws.ec2.reserved_instances = [reserved_instance(name, 0.3) | {"ReservedInstancesId": name} for name in reserved]
    aws.run(160)
    savings = savings_between(aws.deployment, aws.start, now())
    savings = savings if role == "inference" else savings.if_acted_on()
    assert savings.hours >= 3
    assert savings.gross == pytest.approx(0 if len(reserved) == 2 else PRICE * savings.hours / 2)


def test_a_zero_counts_as_one_stop(aws):
    serving(aws).members[0].type = "g4dn.xlarge"
    aws.run(170)
    assert StopTally.of(savings_between(aws.deployment, aws.start, now()).credits) == StopTally(stops=1)

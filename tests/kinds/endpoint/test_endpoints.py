import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpu_warden.clock import now
from gpu_warden.core.control import Control
from gpu_warden.core.units import HOUR
from gpu_warden.operations.control.snooze import snooze
from gpu_warden.operations.savings import savings_between
from gpu_warden.operations.shared.find import find
from gpu_warden.simulator.account import SimulatedAccount
from gpu_warden.simulator.services.base import Refused
from gpu_warden.store.control import write_control
from tests.conftest import TUESDAY
from tests.kinds.endpoint.stories import CHAT, MAIN, UNTIL_NOON, delete_stack, ours, owner_sets
from tests.stories import HOURS, once_before, said, told


@pytest.fixture
def aws(aws):
    aws.schedules = {"endpoints": 30}
    return aws


def tracking(aws, unit):
    return aws.scaling.policies[unit]["gpu-warden-tracking"]["TargetTrackingScalingPolicyConfiguration"]


def aws_writes(aws):
    return [call for call in aws.calls.writes if call.caller and call.service != "dynamodb"]


@pytest.mark.parametrize(
    ("shape", "floor", "unit", "night"),
    [
        ("component", 0, CHAT, (0, 2)),
        ("async", 0, MAIN, (0, 2)),
        ("component", 1, CHAT, (1, 2)),
        ("plain", 0, MAIN, (1, 2)),
        ("multi-model", 0, MAIN, (1, 2)),
    ],
)
def test_each_kind_goes_as_low_as_it_can_and_returns_without_any_function(aws, shape, floor, unit, night):
    served = aws.endpoint(shape=shape, floor=floor, tags=UNTIL_NOON, demand=lambda _: 0)
    aws.run(1)
    assert aws.scaling.limits(unit) == (2, 2)
    aws.wait(150)
    assert (aws.scaling.limits(unit), served.instances) == (night, night[0])
    aws.wait(1319)
    assert (aws.scaling.limits(unit), served.instances) == ((2, 2), 2)
    assert ("cannot scale to zero" in said(aws, "endpoint/chat")) == bool(night[0])


@pytest.mark.parametrize(
    ("shape", "ml_type", "why"),
    [
        ("serverless", "", "scales by itself"),
        ("plain", "ml.t2.medium", "burstable"),
        ("plain", "ml.m5.large", "no GPU"),
    ],
)
def test_kinds_that_cannot_be_managed_are_only_reported(aws, shape, ml_type, why):
    aws.endpoint(shape=shape, ml_type=ml_type, tags=UNTIL_NOON)
    aws.run(61)
    assert (aws_writes(aws), told(aws, "endpoint/chat", why)) == ([], [0])


def test_every_variant_and_component_is_managed_but_a_shadow(aws):
    aws.endpoint("a", "component", parts=["one", "two"])
    aws.endpoint("b", "shadow", parts=["live", "trial"])
    aws.run(1)
    assert set(aws.scaling.targets) == {"inference-component/one", "inference-component/two", "endpoint/b/variant/live"}


def test_the_gpu_target_is_multiplied_by_the_gpus_and_follows_the_settings(aws):
    aws.deploy('[endpoints]\ngpu_percent = 50\nscale_in_cooldown = "15m"')
    aws.endpoint(shape="plain", ml_type="ml.g5.12xlarge")
    aws.run(1)
    assert (tracking(aws, MAIN)["TargetValue"], tracking(aws, MAIN)["ScaleInCooldown"]) == (200, 900)
    assert not aws.scaling.actions[MAIN]


def test_a_single_request_wakes_it_and_the_wake_path_comes_before_any_zero(aws):
    aws.wait(130)
    aws.endpoint(tags=UNTIL_NOON)
    zero_while_asleep = []
    aws.calls.before.append(
        lambda call: (
            "'MinCapacity': 0" in repr(call.request) and zero_while_asleep.append(not aws.scaling.can_wake(CHAT))
        )
    )
    aws.invoke("endpoints")
    (alarm,) = aws.cloudwatch.alarms.values()
    assert (alarm["ComparisonOperator"], alarm["Threshold"]) == ("GreaterThanOrEqualToThreshold", 1)
    assert set(zero_while_asleep) == {False}


def test_closed_forces_a_component_to_zero_but_never_a_queue(aws):
    tags = UNTIL_NOON | {"gpu-warden:after-hours": "Closed"}
    aws.endpoint(tags=tags)
    aws.endpoint("queue", "async", tags=tags)
    aws.run(125)
    assert (aws.scaling.limits(CHAT), aws.scaling.limits("endpoint/queue/variant/main")) == ((0, 0), (0, 2))
    assert told(aws, "endpoint/queue", "cannot be closed") == [0]


def test_a_managed_night_writes_nothing_says_nothing_and_earns_the_hours_that_went(aws):
    aws.endpoint(tags=UNTIL_NOON, demand=lambda _: 0)
    aws.run(1)
    aws.calls.writes.clear()
    aws.run(1400)
    assert (aws_writes(aws), told(aws, "endpoint/chat")) == ([], [0])
    hours = 2 * (1300 - 150) / 60  # from the run that first saw them gone until the warm-up
    assert savings_between(aws.deployment, aws.start, now()).gross == pytest.approx(hours * 1.408)


def leave_by(aws, served, how):
    if how == "snooze":
        snooze(aws.deployment, find(aws.as_a_person(), "chat"), now() + 9 * HOUR, "A test")
    elif how == "pause":
        write_control(aws.deployment.table, Control(paused=True))
    elif how == "dry run":
        aws.deploy("dry_run = true")
    elif how == "untag":
        served.tags.clear()
    elif how == "stack deletion":
        assert delete_stack(aws)["Status"] == "SUCCESS"
        aws.schedules = {}
    else:
        served.tags |= how


@pytest.mark.parametrize("original", [None, (3, 5)])
@pytest.mark.parametrize(
    "how",
    ["untag", "snooze", "pause", "dry run", "stack deletion", {"gpu-warden": "watch"}, {"gpu-warden:capacity": "8-2"}],
    ids=str,
)
def test_leaving_management_at_night_restores_what_was_there(aws, how, original):
    served = aws.endpoint(count=3, tags=UNTIL_NOON, demand=lambda _: 0)
    if original:
        owner_sets(aws, CHAT, *original)
    aws.run(160)
    assert served.instances == 0
    leave_by(aws, served, how)
    aws.run(200)
    assert (aws.scaling.limits(CHAT), ours(aws, CHAT), served.instances) == (original, [], 3)
    assert len(told(aws, "endpoint/chat", "is no longer managed")) == 1


@pytest.mark.parametrize("how", ["untag", "stack deletion"])
def test_a_variant_gets_its_instances_back_too(aws, how):
    served = aws.endpoint(shape="plain", tags=UNTIL_NOON, demand=lambda _: 0)
    aws.run(160)
    leave_by(aws, served, how)
    aws.run(200)
    assert (aws.scaling.limits(MAIN), served.instances) == (None, 2)


def test_limits_set_by_someone_else_are_kept_until_a_tag_is_edited(aws):
    served = aws.endpoint(tags=UNTIL_NOON)
    aws.run(40)
    owner_sets(aws, CHAT, 4, 9)
    aws.run(200)
    assert (aws.scaling.limits(CHAT), aws.scaling.actions[CHAT]) == ((4, 9), {})
    assert told(aws, "endpoint/chat", "scaled by someone else") == [60]
    served.tags[HOURS] = "daily 08:00-11:00"
    aws.run(215)
    assert aws.scaling.limits(CHAT) == (0, 9)


def test_an_owners_tracking_and_schedule_are_respected(aws):
    aws.endpoint(tags=UNTIL_NOON)
    target = owner_sets(aws, CHAT, 1, 3)
    aws.scaling.put_scaling_policy(target | {"PolicyName": "theirs", "PolicyType": "TargetTrackingScaling"})
    aws.run(125)
    assert (set(aws.scaling.policies[CHAT]), aws.scaling.limits(CHAT)) == ({"theirs", "gpu-warden-wake"}, (0, 3))
    action = {
        "ScheduledActionName": "sale",
        "Schedule": "cron(0 6 ? * SUN *)",
        "ScalableTargetAction": {"MinCapacity": 3},
    }
    aws.scaling.put_scheduled_action(target | action)
    aws.run(155)
    assert (set(aws.scaling.actions[CHAT]), aws.scaling.limits(CHAT)) == ({"sale"}, (1, 3))


def test_a_morning_without_capacity_is_reported_with_its_cause(aws):
    aws.endpoint(tags=UNTIL_NOON, demand=lambda _: 0)
    aws.run(160)
    aws.scaling.sold_out = True
    aws.wait(1290)
    aws.run(1400)
    assert told(aws, "endpoint/chat", "InsufficientInstanceCapacity") == [1320]


def test_nothing_is_written_to_an_endpoint_that_is_updating_or_has_not_opted_in(aws):
    served = aws.endpoint(tags=UNTIL_NOON)
    aws.endpoint("other", role=None)
    served.status = "Updating"
    aws.run(61)
    assert aws_writes(aws) == []
    served.status = "InService"
    aws.run(91)
    assert list(aws.scaling.targets) == [CHAT]


@pytest.mark.parametrize(
    ("tags", "cause"),
    [
        ({HOURS: "Mon-Fri 08:00-20:00 IST"}, "ambiguous"),
        ({HOURS: "daily 08:00-08:00"}, "empty window"),
        ({HOURS: "office hours"}, "not days followed by"),
        ({"gpu-warden:capacity": "8-2"}, "minimum is above"),
    ],
)
def test_bad_input_is_one_finding_with_a_right_example(aws, tags, cause):
    aws.endpoint(tags=tags)
    aws.run(91)
    assert (aws_writes(aws), told(aws, "endpoint/chat", cause)) == ([], [0])
    assert "A valid example" in said(aws, "endpoint/chat")


def test_a_deleted_endpoint_leaves_no_alarm(aws):
    aws.endpoint(tags=UNTIL_NOON)
    aws.run(1)
    del aws.sagemaker.endpoints["chat"]
    aws.run(61)
    assert (ours(aws, CHAT), aws.records("endpoint").load().records) == ([], {})


def test_one_refusal_holds_up_no_other_endpoint(aws):
    aws.endpoint("a")
    aws.endpoint("b")
    aws.calls.refuse("RegisterScalableTarget", "AccessDeniedException", "a-model")
    aws.run(61)
    assert list(aws.scaling.targets) == ["inference-component/b-model"]
    assert told(aws, "endpoint/a", "AccessDeniedException") == [0]


def test_two_hundred_endpoints_are_taken_on_within_the_rate_limits():
    with SimulatedAccount(TUESDAY, memory_table=True) as aws:
        aws.schedules, moments = {"endpoints": 5}, {}
        aws.calls.before.append(lambda call: moments.setdefault(call.operation, []).append(now().timestamp()))
        for number in range(200):
            aws.endpoint(f"model-{number}", "async", tags={HOURS: "daily 08:00-20:00"})
        aws.run(30)
        assert len(aws.scaling.targets) == 200
        assert not aws.metrics["Failures"]
    for operation, a_second in {"ListEndpoints": 2, "DescribeEndpoint": 5, "ListTags": 2, "PutMetricAlarm": 3}.items():
        times = moments[operation]
        assert all(later - earlier > 0.99 for earlier, later in zip(times, times[2 * a_second :], strict=False))


@settings(max_examples=30)
@given(st.integers(1, 14), st.integers(1, 12), st.sampled_from([None, (3, 5)]), st.sampled_from([0, 130]))
def test_whatever_write_a_run_dies_after_the_next_converges_and_the_original_is_the_owners(
    first, second, original, minute
):
    with SimulatedAccount(TUESDAY, memory_table=True) as aws:
        served = aws.endpoint(count=3, tags=UNTIL_NOON | {"gpu-warden:capacity": "2-8"})
        aws.schedules = {"endpoints": 5}
        if original:
            owner_sets(aws, CHAT, *original)
        aws.wait(minute)
        aws.calls.crash_after_writes = first
        aws.run(minute + 15)
        assert (aws.scaling.limits(CHAT), aws.scaling.can_wake(CHAT)) == ((0 if minute else 2, 8), True)
        assert aws.records("endpoint").get("endpoint/chat").state.units[CHAT].original == original
        served.tags.clear()
        aws.calls.crash_after_writes = second
        aws.run(minute + 30)
        assert (aws.scaling.limits(CHAT), ours(aws, CHAT)) == (original, [])


def test_a_closing_that_fires_while_it_is_given_back_does_not_strand_it(aws):
    served = aws.endpoint(tags=UNTIL_NOON | {"gpu-warden:after-hours": "closed"})
    aws.run(119.9)
    served.tags.clear()
    once_before(aws, "DeleteScheduledAction", lambda: aws.wait(120.1))
    aws.invoke("endpoints")
    aws.run(200)
    assert (aws.scaling.limits(CHAT), ours(aws, CHAT), served.instances) == (None, [], 2)


def test_an_owner_who_removes_its_autoscaling_at_night_is_not_left_at_zero_nor_fought_afterwards(aws):
    served = aws.endpoint(tags=UNTIL_NOON, demand=lambda _: 0)
    aws.run(160)
    aws.scaling.deregister_scalable_target({"ResourceId": CHAT})
    aws.run(240)
    assert (aws.scaling.limits(CHAT), served.instances) == (None, 2)
    served.parts[0].desired = 0
    aws.run(300)
    assert served.instances == 0


def test_a_release_says_if_capacity_is_not_back(aws):
    served = aws.endpoint(tags=UNTIL_NOON, demand=lambda _: 0)
    aws.run(160)
    aws.scaling.sold_out = True
    served.tags.clear()
    aws.run(200)
    assert "not back yet: chat-model runs 0 of 2" in said(aws, "endpoint/chat")


@pytest.mark.parametrize(
    ("broken", "minute", "ours_stays"), [("component", 40, False), ("component", 160, True), ("endpoint", 160, True)]
)
def test_what_has_failed_does_not_block_deleting_the_stack(aws, broken, minute, ours_stays):
    served = aws.endpoint(tags=UNTIL_NOON, demand=lambda _: 0)
    aws.run(minute)
    if broken == "component":
        served.parts[0].status = "Failed"
    else:
        served.status = "UpdateRollbackFailed"
    leave_by(aws, served, "stack deletion")
    assert bool(ours(aws, CHAT)) == ("our autoscaling stays on it" in aws.logs.getvalue()) == ours_stays


@pytest.mark.parametrize(("minutes", "runs"), [(0.05, 1), (2, 2)])
def test_a_target_that_is_not_found_just_after_its_registration_is_tried_again(aws, minutes, runs):
    def not_found_yet(call):
        if call.operation in ("PutScalingPolicy", "PutScheduledAction") and now() < aws.at(minutes):
            raise Refused("ObjectNotFoundException")

    aws.endpoint(tags={HOURS: "daily 12:00-14:00"})
    aws.calls.before.append(not_found_yet)
    for run in range(runs):
        assert aws.scaling.limits(CHAT) in (None, (1, 2))  # not zero, since nothing could wake it
        aws.run(30 * run + 1)
    assert aws.scaling.limits(CHAT) == (0, 2)
    assert aws.scaling.can_wake(CHAT)
    assert "could not be scaled" not in said(aws, "endpoint/chat")


@pytest.mark.parametrize(
    ("typed", "sent"),
    [
        ("US/Pacific", "America/Los_Angeles"),
        ("asia/calcutta", "Asia/Kolkata"),
        ("Europe/Amsterdam", "Europe/Amsterdam"),
        ("UTC", "UTC"),
    ],
)
def test_scheduled_actions_get_the_canonical_name_of_a_zone(aws, typed, sent):
    aws.endpoint(tags={HOURS: f"daily 08:00-20:00 {typed}"})
    aws.run(1)
    assert {action["Timezone"] for action in aws.scaling.actions[CHAT].values()} == {sent}

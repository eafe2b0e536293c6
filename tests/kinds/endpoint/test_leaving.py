"""A minimum or a count that we wrote is never taken for the owner's."""

import json

import pytest

from gpu_warden.clock import now
from gpu_warden.core.units import MINUTE, iso
from tests.kinds.endpoint.stories import CHAT, MAIN, UNTIL_NOON, delete_stack, ours, owner_sets
from tests.stories import lose_record, store, told

NIGHT = 160
NEXT_DAY = 1350


@pytest.fixture
def aws(aws):
    aws.schedules = {"endpoints": 30}
    return aws


@pytest.mark.parametrize("leaves_at_once", [False, True])
@pytest.mark.parametrize(
    ("shape", "tags", "original", "minute"),
    [
        ("component", {}, (3, 8), NIGHT),
        ("component", {}, None, NIGHT),
        ("component", {"gpu-warden:after-hours": "closed"}, (3, 8), NIGHT),
        ("async", {}, (3, 8), NIGHT),
        ("plain", {}, (3, 8), NIGHT),
        ("component", {"gpu-warden:capacity": "5-6"}, (3, 8), 40),
        ("component", {"gpu-warden:capacity": "0-6"}, (3, 8), 40),
    ],
    ids=str,
)
def test_an_owner_who_changes_only_the_maximum_keeps_their_own_minimum(
    aws, shape, tags, original, minute, leaves_at_once
):
    served = aws.endpoint(shape=shape, count=3, tags=UNTIL_NOON | tags, demand=lambda _: 0)
    (unit,) = served.units
    if original:
        owner_sets(aws, unit, *original)
    aws.run(minute)
    aws.scaling.targets[unit]["MaxCapacity"] = 12
    if not leaves_at_once:
        aws.run(minute + 60)
        low, high = aws.scaling.limits(unit)
        assert (high, low > 1 or "gpu-warden:capacity" in tags) == (12, True)
    served.tags.clear()
    aws.run(minute + 120)
    assert (aws.scaling.limits(unit), ours(aws, unit)) == ((3, 12), [])
    assert served.instances >= 3


def test_an_owner_whose_own_minimum_is_zero_is_not_left_there_without_our_wake_up(aws):
    served = aws.endpoint(count=3, tags=UNTIL_NOON, demand=lambda _: 0)
    aws.run(40)
    owner_sets(aws, CHAT, 0, 9)
    aws.run(100)
    assert served.instances == 0
    served.tags.clear()
    aws.run(160)
    assert (aws.scaling.limits(CHAT), served.instances) == ((0, 9), 3)


def test_a_variant_whose_autoscaling_is_removed_at_night_gets_its_count_back(aws):
    served = aws.endpoint(shape="plain", count=3, tags=UNTIL_NOON, demand=lambda _: 0)
    aws.run(NIGHT)
    aws.scaling.deregister_scalable_target({"ResourceId": MAIN})
    aws.run(NIGHT + 60)
    assert served.instances == 3


@pytest.mark.parametrize("then", ["a day, then opting out", "already opted out", "stack deletion"])
@pytest.mark.parametrize("tags", [{}, {"gpu-warden:after-hours": "closed"}, {"gpu-warden:capacity": "0-8"}], ids=str)
@pytest.mark.parametrize("shape", ["component", "async"])
def test_a_new_table_never_takes_our_night_for_the_owners_limits(aws, shape, tags, then):
    served = aws.endpoint(shape=shape, tags=UNTIL_NOON | tags, demand=lambda _: 0)
    (unit,) = served.units
    owner_sets(aws, unit, 2, 8)
    aws.run(NIGHT)
    lose_record(aws, "endpoint", "endpoint/chat")
    low = 1 if "gpu-warden:capacity" in tags else 2
    if then == "stack deletion":
        assert delete_stack(aws)["Status"] == "SUCCESS"
        aws.schedules = {}
    else:
        aws.run(NEXT_DAY if then.startswith("a day") else NIGHT)
        served.tags.clear()
    aws.run((now() - aws.start) // MINUTE + 60)
    assert (aws.scaling.limits(unit), served.instances, ours(aws, unit)) == ((low, 8), low, [])
    assert len(told(aws, "endpoint/chat", f"its limits will be {low}-8")) == 1


@pytest.mark.with_failures
@pytest.mark.parametrize("item", [{"data": {"S": "damaged"}}, {"format": {"N": "2"}}], ids=str)
def test_deleting_the_stack_fails_naming_an_endpoint_whose_record_cannot_be_read(aws, item):
    aws.endpoint(tags=UNTIL_NOON)
    aws.endpoint("other", tags=UNTIL_NOON)
    aws.run(NIGHT)
    store(aws, "endpoint", "endpoint/chat", item.pop("data", {"S": "{}"})["S"], **item)
    answer = delete_stack(aws)
    assert (answer["Status"], "endpoint/chat" in answer["Reason"]) == ("FAILED", True)
    assert aws.scaling.limits("inference-component/other-model") is None
    lose_record(aws, "endpoint", "endpoint/chat")
    assert (delete_stack(aws)["Status"], ours(aws, CHAT)) == ("SUCCESS", [])


@pytest.mark.with_failures
def test_deleting_the_stack_fails_naming_an_endpoint_that_stays_in_an_update(aws):
    served = aws.endpoint(tags=UNTIL_NOON)
    aws.run(NIGHT)
    served.status = "Updating"
    assert "endpoint/chat could not be restored in time" in delete_stack(aws)["Reason"]


def test_an_account_that_forbids_sagemaker_can_delete_the_stack(aws):
    aws.calls.refuse("ListEndpoints", "AccessDeniedException")
    assert delete_stack(aws)["Status"] == "SUCCESS"


def test_a_zero_that_an_earlier_release_stored_as_the_owners_strands_nothing(aws):
    served = aws.endpoint(tags=UNTIL_NOON, demand=lambda _: 0)
    aws.run(NIGHT)
    aws.scaling.targets[CHAT]["MaxCapacity"] = 12
    unit = {"created": iso(served.created), "since": iso(aws.start), "original": [0, 12], "count": 0}
    state = {"units": {CHAT: unit | {"yielded": {"tags": "", "cause": "Someone else set its limits to 0-12."}}}}
    store(aws, "endpoint", "endpoint/chat", json.dumps({"subject": {"id": "endpoint/chat"}, "state": state}))
    served.tags.clear()
    aws.run(NIGHT + 60)
    assert served.instances == 1

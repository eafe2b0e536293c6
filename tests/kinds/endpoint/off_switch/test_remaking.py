"""How a deleted endpoint comes back."""

import json

import pytest

from gpu_warden.clock import now
from gpu_warden.core.resource import Resource
from gpu_warden.core.units import DAY
from gpu_warden.core.verdict import Verdict
from gpu_warden.kinds.endpoint.starter import EndpointWaker
from gpu_warden.operations.savings import savings_between
from tests.handlers.slack_requests import ADMIN, SIGNING, click, signed
from tests.kinds.endpoint.off_switch.stories import ID, IN_AN_HOUR, ask, decision_of, deletion_of, dev, tuned
from tests.kinds.endpoint.stories import MAIN, UNTIL_NOON, delete_stack, shape_of
from tests.stories import HOURS, events, history, pause, posted, said


def deleted(aws, tags=IN_AN_HOUR):
    """Returns its shape before it was deleted. The story is then at minute 128."""
    tuned(aws, tags)
    before = shape_of(aws, "chat")
    aws.run(128)
    assert "chat" not in aws.sagemaker.endpoints
    return before


def test_start_makes_it_again_with_all_that_it_had(aws, cli):
    before = deleted(aws)
    assert "deleted" in cli("status").out
    assert "chat is in service" in cli("start", "chat").out
    aws.run(160)
    assert (shape_of(aws, "chat"), aws.made["CreateEndpoint"], deletion_of(aws)) == (before, [128], None)
    assert aws.sagemaker.endpoints["chat"].deployment == aws.sagemaker.deleted["chat"].deployment
    assert events(aws, ID) == ["warned", "stopped", "asked", "started"]
    assert len(posted(aws, "chat", "remade")) == 1
    assert "main request" in cli("explain", "chat").out


def test_someone_without_the_right_to_make_it_leaves_that_to_the_stack(aws, cli):
    before = deleted(aws)
    aws.calls.refuse("CreateEndpoint", "AccessDeniedException")
    assert "will be made again" in cli("start", "--stopped-since", "3h", "--yes").out
    aws.calls.before.pop()
    aws.run(165)
    assert shape_of(aws, "chat") == before


def test_slacks_start_button(aws):
    aws.deploy(f'[slack]\napp = true\nadmins = ["{ADMIN}"]')
    aws.connect_slack(json.dumps({"bot_token": "xoxb-1", "channel": "C0", "signing_secret": SIGNING}))
    before = deleted(aws)
    aws.invoke("slack", signed(click(aws, "start", user=ADMIN)))
    aws.deliver()
    assert "will be made again" in aws.slack.replies[-1].text
    aws.run(160)
    assert shape_of(aws, "chat") == before


def test_its_hours_make_it_again_in_time_until_three_mornings_were_unused(aws):
    before = deleted(aws, UNTIL_NOON)
    assert decision_of(aws).deadline == aws.at(1300)
    for day in range(4):
        aws.wait(1440 * day + 1290)
        aws.run(1440 * day + 1321)
        assert shape_of(aws, "chat") == (before if day < 3 else None)
        aws.wait(1440 * day + 1545)
        aws.run(1440 * day + 1570)
    assert aws.made == {"DeleteEndpoint": [120, 1560, 3000, 4440], "CreateEndpoint": [1300, 2740, 4180]}
    assert len(posted(aws, "chat", "unused")) == 1


def test_one_that_is_started_at_night_keeps_its_whole_window(aws):
    deleted(aws, UNTIL_NOON)
    ask(aws)
    aws.run(240)
    assert (aws.made["DeleteEndpoint"], decision_of(aws).deadline) == ([120], aws.at(1560))


def test_a_pause_holds_back_its_hours_but_not_a_person(aws):
    before = deleted(aws, UNTIL_NOON)
    pause(aws)
    aws.wait(1295)
    aws.run(1320)
    assert aws.made["CreateEndpoint"] == []
    ask(aws)
    aws.run(1350)
    assert shape_of(aws, "chat") == before


def test_its_definition_never_expires(aws):
    before = deleted(aws)
    aws.wait(400 * 1440)
    aws.run(400 * 1440 + 6)
    ask(aws)
    aws.run(400 * 1440 + 40)
    assert (shape_of(aws, "chat")[0], aws.scaling.limits(MAIN)) == (before[0], (4, 6))  # Sundays have passed
    credits = savings_between(aws.deployment, aws.start, aws.start + 9 * DAY).credits
    assert [credit.end - credit.start for credit in credits] == [3 * DAY]


@pytest.mark.parametrize("operation", ["UpdateEndpointWeightsAndCapacities", "PutScalingPolicy"])
def test_a_refused_step_is_reported_once_and_carried_on(aws, operation):
    before = deleted(aws)
    aws.calls.refuse(operation, "ResourceLimitExceeded")
    ask(aws)
    aws.run(190)
    assert (len(posted(aws, "chat", "refused")), bool(deletion_of(aws))) == (1, True)
    aws.calls.before.pop()
    aws.run(220)
    assert (shape_of(aws, "chat"), aws.records("endpoint").get(ID).findings) == (before, ())


def test_a_step_that_is_refused_for_a_day_is_given_up_and_named(aws):
    deleted(aws)
    aws.calls.refuse("PutScheduledAction", "LimitExceededException")
    ask(aws)
    aws.run(160)
    aws.wait(1600)
    aws.run(1606)
    assert (deletion_of(aws), "did not get back sundays" in said(aws, "chat")) == (None, True)


def test_without_capacity_it_is_tried_three_times_and_can_still_be_started(aws):
    before = deleted(aws)
    aws.sagemaker.creations_fail = True
    ask(aws)
    aws.run(330)
    assert (aws.made["CreateEndpoint"], posted(aws, "chat", "start-failed")) == ([130, 170, 210], [140])
    assert "InsufficientInstanceCapacity" in said(aws, "chat")
    assert decision_of(aws).verdict is Verdict.DELETED
    aws.sagemaker.creations_fail = False
    ask(aws)
    aws.run(360)
    assert (shape_of(aws, "chat"), aws.records("endpoint").get(ID).findings) == (before, ())


@pytest.mark.parametrize("is_asked_for", [False, True])
def test_one_that_someone_else_has_made_is_left_alone(aws, is_asked_for):
    deleted(aws)
    tags = [{"Key": "team", "Value": "ads"}]
    aws.sagemaker.create_endpoint({"EndpointName": "chat", "EndpointConfigName": "chat", "Tags": tags})
    if is_asked_for:
        ask(aws)
    aws.calls.writes.clear()
    aws.run(160)
    assert {call.service for call in aws.calls.writes} == {"dynamodb"}
    assert (deletion_of(aws), aws.scaling.limits(MAIN), posted(aws, "chat", "made-by-others")) == (None, None, [130])
    (started,) = (entry for entry in history(aws, ID) if entry.event == "started")
    assert json.loads(started.evidence["definition"])["variants"][0] == {"name": "main", "weight": 9, "count": 3}
    assert savings_between(aws.deployment, aws.start, aws.at(160)).credits[0].end == aws.at(128)


def test_deleting_the_stack_brings_back_only_what_its_hours_would(aws):
    dev(aws, name="rank")
    dev(aws, {HOURS: "daily 08:00-12:00 stop-only"}, name="sort")
    before = deleted(aws, UNTIL_NOON)
    assert delete_stack(aws)["Status"] == "SUCCESS"
    assert (shape_of(aws, "chat"), list(aws.sagemaker.endpoints)) == (before, ["chat"])
    assert "aws sagemaker create-endpoint --endpoint-name rank --endpoint-config-name rank" in said(aws, "rank")
    assert "restores no tags, weights, counts or autoscaling" in said(aws, "rank")


@pytest.mark.with_failures
@pytest.mark.parametrize(("cause", "status"), [("quota", "FAILED"), ("no configuration", "SUCCESS")])
def test_the_stack_stays_while_one_could_still_come_back(aws, cause, status):
    deleted(aws, UNTIL_NOON)
    if cause == "quota":
        aws.calls.refuse("CreateEndpoint", "ResourceLimitExceeded")
    else:
        aws.sagemaker.deleted["chat"].has_config = False
    assert (delete_stack(aws)["Status"], bool(deletion_of(aws))) == (status, True)
    assert len(posted(aws, "chat", "refused")) == 1


@pytest.mark.parametrize("by", ["the stack", "the command"])
def test_one_that_is_opted_out_while_it_comes_back_still_gets_all_that_it_had(aws, by):
    tags, units = deleted(aws)
    if by == "the stack":
        ask(aws)
    else:
        aws.deployment.service(EndpointWaker).wake(Resource(ID, "chat"), now(), "Ada")
    aws.run(131 if by == "the stack" else 129)
    aws.sagemaker.endpoints["chat"].tags["gpu-warden"] = "off"
    aws.run(260)
    assert shape_of(aws, "chat") == (tags | {"gpu-warden": "off"}, units)
    assert posted(aws, "chat", "made-by-others") == []
    assert aws.records("endpoint").get(ID) is None


def test_a_snooze_says_that_it_does_not_start_it(aws, cli):
    deleted(aws)
    assert "a snooze does not start it" in cli("snooze", "chat", "1h").out
    aws.run(150)
    assert aws.made["CreateEndpoint"] == []
    assert decision_of(aws).verdict is Verdict.DELETED


@pytest.mark.parametrize("has_config", [True, False])
def test_it_is_forgotten_after_a_month_only_if_its_configuration_has_gone(aws, has_config):
    deleted(aws)
    aws.sagemaker.deleted["chat"].has_config = has_config
    aws.wait(29 * 1440)
    aws.run(29 * 1440 + 6)
    assert deletion_of(aws)
    aws.wait(31 * 1440)
    aws.run(31 * 1440 + 11)
    assert bool(aws.records("endpoint").get(ID)) == has_config
    assert len(posted(aws, "chat", "forgotten")) == int(not has_config)


def test_start_says_so_if_its_configuration_has_gone(aws, cli):
    deleted(aws)
    aws.sagemaker.deleted["chat"].has_config = False
    assert cli("start", "chat").refused("its configuration chat has been deleted")
    assert not deletion_of(aws).asked_by


def mornings(aws, days):
    for day in days:
        aws.wait(1440 * day + 1295)
        aws.run(1440 * day + 1400)


def tries(aws):
    return aws.calls.count("CreateEndpoint")


@pytest.mark.parametrize(("cause", "calls"), [("no configuration", 0), ("refused", 9), ("fails", 9)])
def test_after_three_failed_mornings_its_hours_give_up(aws, cause, calls):
    deleted(aws, UNTIL_NOON)
    aws.sagemaker.deleted["chat"].has_config = cause != "no configuration"
    aws.sagemaker.creations_fail = cause == "fails"
    if cause == "refused":
        aws.calls.refuse("CreateEndpoint", "ResourceLimitExceeded")
    mornings(aws, range(4))
    assert (tries(aws), len(posted(aws, "chat", "start-failed")), len(posted(aws, "chat", "unused"))) == (calls, 1, 1)


def test_a_deletion_by_its_owner_on_its_way_back_is_final_until_it_is_started(aws):
    before = deleted(aws, UNTIL_NOON)
    aws.wait(1295)
    aws.run(1301)
    aws.wait(1309)
    aws.sagemaker.settle()
    aws.sagemaker.delete_endpoint({"EndpointName": "chat"})
    aws.run(1340)
    mornings(aws, [1])
    assert (tries(aws), "Someone deleted it" in said(aws, "chat")) == (1, True)
    ask(aws)
    aws.run(2875)
    assert shape_of(aws, "chat") == before


def test_a_refused_creation_is_tried_three_times_half_an_hour_apart(aws):
    before = deleted(aws)
    aws.calls.refuse("CreateEndpoint", "ResourceLimitExceeded")
    ask(aws)
    aws.run(155)
    assert tries(aws) == 1
    aws.run(260)
    assert (tries(aws), posted(aws, "chat", "start-failed")) == (3, [130])
    assert "ResourceLimitExceeded" in said(aws, "chat")
    aws.calls.before.pop()
    ask(aws)
    aws.run(290)
    assert (shape_of(aws, "chat"), aws.records("endpoint").get(ID).findings) == (before, ())


def test_start_says_at_once_why_aws_refused(aws, cli):
    deleted(aws)
    aws.calls.refuse("CreateEndpoint", "ResourceLimitExceeded")
    assert cli("start", "chat").refused("AWS refused to make it: ResourceLimitExceeded")
    assert now() < aws.at(129)
    aws.run(155)
    assert tries(aws) == 1
    aws.run(260)
    assert tries(aws) == 3


def test_forgetting_it_repeats_no_failure(aws):
    deleted(aws, UNTIL_NOON)
    aws.sagemaker.deleted["chat"].has_config = False
    mornings(aws, [0, 1, 2, 31])
    assert (len(posted(aws, "chat", "forgotten")), posted(aws, "chat", "start-failed")) == (1, [1300])


def test_one_failed_try_after_two_unused_mornings_is_not_the_last(aws):
    deleted(aws, UNTIL_NOON)
    mornings(aws, range(2))
    aws.wait(2 * 1440 + 1290)
    aws.sagemaker.creations_fail = True
    aws.run(2 * 1440 + 1325)
    aws.sagemaker.creations_fail = False
    aws.run(2 * 1440 + 1400)
    assert aws.sagemaker.endpoints["chat"].status == "InService"

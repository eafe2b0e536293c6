"""A week without requests, and autoscaling of the owner's that may never scale in."""

import pytest

from gpu_warden.operations.status.overview import status
from tests.kinds.endpoint.off_switch.stories import ID, dev
from tests.kinds.endpoint.stories import CHAT, MAIN, UNTIL_NOON, owner_steps, owner_tracks, publish_requests
from tests.stories import posted, said


@pytest.mark.parametrize(("role", "told"), [(None, [0]), ("watch", [0]), ("inference", [0]), ("off", [])])
def test_any_endpoint_with_no_request_for_a_week_is_a_finding_with_its_price(aws, role, told):
    publish_requests(aws, aws.endpoint("chat", "plain", role=role), [-7 * 1440 - 61])
    aws.run(30)
    assert posted(aws, "chat", "no-requests") == told
    assert ("a month, at list price" in said(aws, "chat") and "gpu-warden = dev" in said(aws, "chat")) == bool(told)


@pytest.mark.parametrize("why", ["used", "new", "silent", "gap", "backlog"])
def test_no_finding_without_a_whole_week_of_zeros(aws, why):
    served = aws.endpoint("chat", "async" if why == "backlog" else "plain", role=None)
    silent = {"silent": range(-99_999, 99), "gap": range(-3000, -2000)}.get(why, ())
    metric = "ApproximateBacklogSize" if why == "backlog" else "Invocations"
    publish_requests(aws, served, [-9000] if why in ("used", "backlog") else [], metric, silent=silent)
    if why == "new":
        served.created = aws.at(-9000)
    aws.run(10)
    assert (said(aws, "chat"), status(aws.as_a_person())) == ("", [])


def test_it_costs_one_read_for_all_every_six_hours_and_a_failed_read_clears_nothing(aws):
    for name in ("chat", "rank", "sort"):
        publish_requests(aws, aws.endpoint(name, "plain", role=None), [400] if name == "chat" else [])
    aws.run(5)
    described = aws.calls.count("DescribeEndpoint")
    aws.run(10)
    assert aws.calls.count("DescribeEndpoint") - described == 3  # the meter's
    aws.cloudwatch.failing.add("rank")
    aws.schedules = {"endpoints": 60}
    aws.run(730)
    assert aws.calls.count("GetMetricData") == 3
    assert [record.resource.name for record in aws.records("endpoint").all()] == ["rank", "sort"]


@pytest.mark.parametrize("own", ["steps", "grow-only"])
def test_policies_that_may_never_scale_in_get_no_second_controller_and_no_promise(aws, own):
    aws.endpoint("chat", "plain", tags=UNTIL_NOON)
    if own == "steps":
        owner_steps(aws, MAIN, 2, 4)
    else:
        owner_tracks(aws, MAIN, 2, 4, name="add-one", DisableScaleIn=True)
    aws.run(20)
    assert (list(aws.scaling.policies[MAIN]), posted(aws, "chat", "own-policies")) == (["add-one"], [0])
    assert "add-one" in said(aws, "chat")
    assert "a month" not in said(aws, "chat")


def test_tracking_that_scales_in_keeps_its_promise_beside_a_step_policy(aws):
    aws.endpoint("chat", "component", tags=UNTIL_NOON)
    owner_steps(aws, CHAT, 2, 4)
    owner_tracks(aws, CHAT, 2, 4)
    aws.run(10)
    assert (posted(aws, "chat", "own-policies"), "Expected saving" in said(aws, "chat")) == ([], True)


def test_enroll_says_what_dev_does_to_an_endpoint(aws, cli):
    served = aws.endpoint("chat", "plain", role=None)
    assert "deleted after 4h" in cli("enroll", "chat", "--role", "dev", "--idle-after", "4h", "--yes").out
    assert served.tags == {"gpu-warden": "dev", "gpu-warden:idle-after": "4h"}


def test_a_request_that_ends_a_warning_ends_the_finding_too(aws):
    dev(aws, requests=[53])
    aws.run(52)
    assert [notice.code for notice in aws.records("endpoint").get(ID).findings] == ["no-requests"]
    aws.run(65)
    assert aws.records("endpoint").get(ID).findings == ()


@pytest.mark.parametrize(("shape", "can_be_dev"), [("plain", False), ("component", True)])
def test_dev_is_not_advised_where_it_would_be_held_back(aws, cli, shape, can_be_dev):
    publish_requests(aws, aws.endpoint("chat", shape, role=None, tags={"aws:cloudformation:stack-name": "prod"}))
    aws.run(5)
    assert posted(aws, "chat", "no-requests")
    assert ("= dev" in said(aws, "chat"), "enroll" in cli("explain", "chat").out) == (can_be_dev, can_be_dev)


def test_explain_names_the_role_that_saves_on_an_unused_one(aws, cli):
    publish_requests(aws, aws.endpoint("chat", "plain", role=None))
    assert "enroll endpoint/chat --role dev" in cli("explain", "chat").out.partition("What happens next")[2]


@pytest.mark.parametrize(("requests", "since"), [([], "gpu-warden began counting, at"), ([5], "Tue 12 Jan 10:06")])
def test_a_warning_does_not_pass_the_opt_in_off_as_a_request(aws, requests, since):
    dev(aws, requests=requests)
    aws.run(62)
    assert f"no request since {since}" in said(aws, "chat")


def test_doctor_names_a_dev_endpoint_that_could_never_be_switched_off(aws, cli):
    dev(aws, name="quiet")
    dev(aws, name="busy", requests=range(-60, 60))
    dev(aws, name="shared").policy = "{}"
    aws.endpoint("silent", "plain", role="dev")
    aws.endpoint("serving", "plain")
    failed = [line for line in cli("doctor").out.splitlines() if line.startswith("FAIL") and "endpoint/" in line]
    shared, silent = sorted(failed)
    assert ("resource policy" in shared, "silent" in silent and "unknown" in silent) == (True, True)


def test_the_audit_calls_it_unused_without_gpu_metrics_but_not_without_request_metrics(aws, cli):
    publish_requests(aws, aws.endpoint("chat", "plain", role=None))
    publish_requests(aws, aws.endpoint("gap", "plain", role=None), silent=range(-5000, -1000))
    publish_requests(aws, aws.endpoint("half", "plain", role=None, parts=["main", "canary"]))
    aws.endpoint("silent", "plain", role=None)
    (row,) = (row for row in cli("audit", "--json").data["resources"] if row["pattern"] == "unused")
    assert (row["id"], "gpu-warden = dev" in row["remedy"]) == (ID, True)
    assert row["monthly_saving"] == row["monthly_cost"] > 0

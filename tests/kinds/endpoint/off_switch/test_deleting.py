"""When a dev endpoint is deleted, and when it is not."""

import pytest

from gpu_warden.core.resource import Resource
from gpu_warden.core.units import HOUR
from gpu_warden.core.verdict import Verdict
from gpu_warden.operations.control.snooze import snooze
from gpu_warden.operations.savings import savings_between
from gpu_warden.simulator.services.base import Refused
from tests.kinds.endpoint.off_switch.stories import ID, IN_AN_HOUR, ask, decision_of, deletion_of, dev, tuned
from tests.kinds.endpoint.stories import CHAT, MAIN, UNTIL_NOON, ours, owner_steps, publish_requests
from tests.stories import events, once_before, pause, posted, said


def test_by_default_it_is_deleted_a_day_after_its_opt_in_and_its_metrics_are_read_only_at_the_end(aws):
    dev(aws, tags={})
    aws.schedules = {"endpoints": 30}
    aws.run(1415)
    assert aws.calls.count("GetMetricData") == 4  # its week, every six hours
    aws.schedules = {"endpoints": 5}
    aws.run(1450)
    assert (posted(aws, "chat", "stop-warning"), aws.made["DeleteEndpoint"]) == ([1430], [1440])
    assert "callers get a ValidationError" in said(aws, "chat")
    assert events(aws, ID) == ["warned", "stopped"]
    assert decision_of(aws).verdict is Verdict.DELETED


@pytest.mark.parametrize(
    ("metric", "variant"),
    [
        ("Invocations", "main"),
        ("Invocations", "canary"),
        ("Invocation4XXErrors", "main"),
        ("Invocation5XXErrors", "canary"),
        ("ConcurrentRequestsPerModel", "main"),
    ],
)
def test_any_request_to_any_variant_ends_a_warning_and_begins_a_new_window(aws, metric, variant):
    publish_requests(aws, dev(aws, parts=["main", "canary"]), [58], metric, variant)
    aws.run(130)
    assert (posted(aws, "chat", "stop-warning"), aws.made["DeleteEndpoint"]) == ([50, 110], [120])


@pytest.mark.parametrize("fault", ["failed", "absent", "ended"])
def test_metrics_that_are_missing_delete_nothing_and_are_a_finding(aws, fault):
    served = dev(aws, parts=["main", "canary"])
    if fault == "failed":
        aws.cloudwatch.failing.add("canary")
    else:
        publish_requests(aws, served, variant="canary", silent=range(-20_000 if fault == "absent" else 40, 999))
    aws.run(120)
    assert (aws.made["DeleteEndpoint"], posted(aws, "chat", "blind")) == ([], [50])
    assert (decision_of(aws).verdict, decision_of(aws).waste.key) == (Verdict.UNKNOWN, "blind")


def test_its_window_begins_again_after_a_gap(aws):
    publish_requests(aws, dev(aws), silent=range(20, 40))
    aws.run(110)
    assert aws.made["DeleteEndpoint"] == [100]


def test_it_waits_for_readings_from_after_its_warning(aws):
    aws.deploy('warn_before = "2m"')
    publish_requests(aws, dev(aws), silent=range(58, 62))
    aws.schedules = {"endpoints": 1}
    aws.run(70)
    assert (posted(aws, "chat", "stop-warning"), aws.made["DeleteEndpoint"]) == ([58], [63])


def test_a_deploy_begins_a_new_window(aws):
    served = dev(aws)
    aws.run(53)
    served.created = aws.at(52)
    aws.run(125)
    assert aws.made["DeleteEndpoint"] == [115]


@pytest.mark.parametrize(("requests", "deleted"), [([], 120), ([119], 135), ([119, 130], None)])
def test_outside_its_hours_the_window_is_short_unless_a_request_ends_a_warning(aws, requests, deleted):
    dev(aws, UNTIL_NOON, requests=[100, *range(101, 120)][: 20 * bool(requests)] + requests)
    aws.run(200)
    assert aws.made["DeleteEndpoint"] == ([deleted] if deleted else [])


@pytest.mark.parametrize(("window", "deleted"), [("30m", []), ("never", [])])
def test_a_policy_cannot_shorten_its_window(aws, window, deleted):
    aws.deploy(f'policy = [{{ name = "all", match = {{ team = "a" }}, idle_after = "{window}" }}]')
    dev(aws, {"team": "a"})
    aws.run(60)
    assert aws.made["DeleteEndpoint"] == deleted
    assert decision_of(aws).deadline == (aws.at(1440) if window == "30m" else None)


RESERVED = {"CapacityReservationConfig": {"CapacityReservationPreference": "capacity-reservations-only"}}
OBSTACLES = {
    "no-config": lambda aws, served: setattr(served, "has_config", False),
    "no-model": lambda aws, served: setattr(served, "has_model", False),
    "replaced": lambda aws, served: served.more_config.update(CreationTime=aws.start),
    "policy": lambda aws, served: setattr(served, "policy", "{}"),
    "key": lambda aws, served: served.more_config.update(KmsKeyId="alias/models"),
    "reserved": lambda aws, served: served.more_config.update(
        ProductionVariants=[variant | RESERVED for variant in served.config()["ProductionVariants"]]
    ),
    "steps": lambda aws, served: owner_steps(aws, MAIN, 1, 4),
    "owned": lambda aws, served: served.tags.update({"aws:cloudformation:stack-name": "serving"}),
    "unread": lambda aws, served: aws.calls.refuse("GetEndpointPolicy", "AccessDeniedException"),
    "monitored": lambda aws, served: (
        served.more_config.update(DataCaptureConfig={}),
        aws.sagemaker.monitors.update(chat="drift"),
    ),
}


@pytest.mark.parametrize("code", OBSTACLES)
@pytest.mark.parametrize("minute", [3, 57])
def test_what_could_not_be_made_again_stays_and_its_owner_hears_why(aws, code, minute):
    served = dev(aws)
    aws.run(minute)
    OBSTACLES[code](aws, served)
    aws.run(75)
    assert (aws.made["DeleteEndpoint"], decision_of(aws).cause) == ([], code)
    assert (posted(aws, "chat", "undeletable"), posted(aws, "chat", "stop-warning")) == (
        ([50], []) if minute < 50 else ([60], [50])
    )


@pytest.mark.parametrize(
    ("role", "shape", "status"),
    [
        *((role, "plain", "InService") for role in ("inference", "watch", "off", None)),
        *(("dev", shape, "InService") for shape in ("serverless", "shadow", "component", "async")),
        *(("dev", "plain", status) for status in ("Updating", "Failed")),
    ],
)
def test_only_a_plain_dev_endpoint_that_is_in_service_is_deleted(aws, role, shape, status):
    served = aws.endpoint("chat", shape, role=role, tags=IN_AN_HOUR, parts=["main", "b"] if shape == "shadow" else ())
    served.status = status
    publish_requests(aws, served)
    aws.run(80)
    assert (aws.made["DeleteEndpoint"], posted(aws, "chat", "stop-warning")) == ([], [])


@pytest.mark.parametrize(
    ("shape", "unit", "metric"), [("component", CHAT, "Invocations"), ("async", MAIN, "ApproximateBacklogSize")]
)
def test_one_that_can_scale_to_zero_does_that_instead_until_its_next_request(aws, shape, unit, metric):
    served = aws.endpoint("chat", shape, role="dev", tags=IN_AN_HOUR, demand=lambda _: int(aws.is_wanted))
    aws.is_wanted = False
    publish_requests(aws, served, [19, 160], metric)
    aws.run(80)
    assert aws.scaling.limits(unit) == (2, 2)
    aws.run(150)
    assert (aws.scaling.limits(unit), served.instances, aws.scaling.can_wake(unit)) == ((0, 2), 0, True)
    (credit,) = savings_between(aws.deployment, aws.start, aws.at(150)).credits
    assert (credit.instances, credit.hours) == (2, pytest.approx(2 * 55 / 60, abs=0.2))
    aws.is_wanted = True
    aws.run(180)
    assert aws.scaling.limits(unit) == (2, 2)


def test_our_autoscaling_goes_before_it_is_saved(aws):
    served = dev(aws)
    served.tags["gpu-warden"] = "inference"
    aws.run(8)
    assert ours(aws, MAIN)
    served.tags["gpu-warden"] = "dev"
    aws.run(80)
    assert (aws.made["DeleteEndpoint"], deletion_of(aws).definition.scaling) == ([70], ())


@pytest.mark.parametrize("what", ["untag", "snooze", "pause", "reweigh"])
def test_a_change_at_the_last_moment_holds_it_back(aws, what):
    served = dev(aws)
    aws.run(58)
    changes = {
        "untag": lambda: served.tags.update({"gpu-warden": "inference"}),
        "snooze": lambda: snooze(aws.deployment, Resource(ID), aws.start + 3 * HOUR, "Ada"),
        "pause": lambda: pause(aws),
        "reweigh": lambda: setattr(served.parts[0], "weight", 2),
    }
    once_before(aws, "GetEndpointPolicy", changes[what])
    aws.run(62)
    assert (aws.made["DeleteEndpoint"], deletion_of(aws)) == ([], None)


def test_without_slack_there_is_no_warning_and_so_no_deletion(aws):
    dev(aws)
    aws.slack.status = 503
    aws.run(90)
    assert aws.made["DeleteEndpoint"] == []


def test_a_dry_run_counts_what_it_would_have_saved(aws):
    aws.deploy("dry_run = true")
    dev(aws)
    aws.run(120)
    savings = savings_between(aws.deployment, aws.start, aws.at(120))
    assert (aws.made["DeleteEndpoint"], savings.credits, posted(aws, "chat", "would")) == ([], (), [50])
    assert savings.if_acted_on().hours == pytest.approx(2, abs=0.01)


def test_the_cap_holds(aws):
    aws.deploy("max_actions_per_sweep = 1")
    dev(aws)
    dev(aws, name="rank")
    aws.run(75)
    assert aws.made["DeleteEndpoint"] == [60, 65]


def test_a_refusal_is_reported_and_gets_no_new_warning_for_a_day(aws):
    dev(aws)
    aws.calls.refuse("DeleteEndpoint", "AccessDeniedException")
    aws.run(200)
    assert (posted(aws, "chat", "stop-warning"), posted(aws, "chat", "refused"), deletion_of(aws)) == ([50], [60], None)


def test_a_deletion_that_worked_but_was_answered_with_an_error_keeps_its_definition(aws):
    dev(aws)

    def repeated_by_the_sdk():
        aws.sagemaker.delete_endpoint({"EndpointName": "chat"})
        raise Refused("ValidationException", "Cannot update in-progress endpoint")

    once_before(aws, "DeleteEndpoint", repeated_by_the_sdk)
    aws.run(70)
    assert (deletion_of(aws).seen_down, posted(aws, "chat", "refused")) == (True, [])


def test_a_deletion_with_no_effect_earns_nothing_and_is_reported(aws):
    dev(aws)
    aws.sagemaker.delete_endpoint = lambda request: {}
    aws.run(90)
    assert (deletion_of(aws), len(posted(aws, "chat", "refused"))) == (None, 1)
    assert savings_between(aws.deployment, aws.start, aws.at(90)).credits == ()


def test_it_earns_what_its_own_autoscaling_would_have_kept_until_it_is_made_again(aws):
    tuned(aws)
    aws.run(178)
    price = aws.records("endpoint").get(ID).resource.hourly / 4
    ask(aws)
    aws.run(220)
    (credit,) = savings_between(aws.deployment, aws.start, aws.at(220)).credits
    assert (credit.instances, credit.dollars) == (3, pytest.approx(2 * 3 * price, rel=0.01))

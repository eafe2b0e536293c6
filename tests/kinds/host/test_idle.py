import pytest

from gpu_warden.clock import now
from gpu_warden.core.units import MINUTE
from gpu_warden.simulator.services.cloudwatch import Series
from gpu_warden.simulator.services.hosts.machine import IDLE, TRAINING, Load
from tests.stories import events, history, once_before, posted, said, stops, told, warnings


@pytest.mark.parametrize("layout", ["rollup", "per-gpu"])
@pytest.mark.parametrize("instance_type", ["g5.xlarge", "p5.48xlarge", "g6f.large"])
def test_an_idle_host_is_warned_and_stopped_an_hour_after_its_last_work(aws, layout, instance_type):
    host = aws.host("dev", instance_type, busy_until=10, layout=layout)
    aws.run(100)
    assert (warnings(aws, host), stops(aws, host)) == ([60], [70])


def test_the_warning_and_the_history_hold_the_evidence_and_the_price(aws):
    host = aws.host("dev", "p4d.24xlarge", tags={"Name": "notebook", "Owner": "vision@example.com"})
    aws.run(65)
    warning = aws.slack.posts[0].text
    for part in (
        host.id,
        "notebook",
        "vision@example.com",
        "$21.96/h",
        "GPU use peaked at 0%",
        "snooze",
        "11:00",
    ):
        assert part in warning
    warned, stopped = history(aws, host.id)
    assert (warned.event, stopped.event, stopped.resource.hourly) == ("warned", "stopped", 21.957642)
    assert stopped.evidence["idle_minutes"] == 60
    assert warned.reason in warning
    assert warned.reason in aws.logs.getvalue()


@pytest.mark.parametrize(
    "load",
    [Load(gpu=(0,) * 7 + (6,)), Load(cores=1), Load(network=0.6), Load(disk=2.5)],
    ids=["one GPU of eight", "one core of 192", "network", "disk"],
)
@pytest.mark.parametrize("layout", ["rollup", "per-gpu"])
def test_any_one_sign_of_work_keeps_a_host_up(aws, load, layout):
    host = aws.host("dev", "p5.48xlarge", then=load, layout=layout)
    aws.run(100)
    assert (warnings(aws, host), stops(aws, host)) == ([], [])


@pytest.mark.parametrize(
    ("traits", "cause"),
    [
        ({"layout": "none"}, "no GPU metrics"),
        ({"then": Load(gpu=None), "busy_until": -8}, "GPU metrics ended"),
        ({"then": Load(gpu=(0, 0, 0, None))}, "not all of its GPUs"),
        ({"then": Load(gpu=(0, 0, 0, None)), "layout": "per-gpu"}, "not all of its GPUs"),
        ({"then": Load(cores=None)}, "CPU metrics ended"),
    ],
)
def test_unknown_is_never_idle_and_is_reported_once_with_a_price(aws, traits, cause):
    host = aws.host("dev", "g5.12xlarge", **traits)
    aws.run(150)
    assert stops(aws, host) == []
    assert len(told(aws, host.id)) == 1
    assert cause in said(aws, host.id)
    assert "$5.67/h" in said(aws, host.id)


def test_a_gap_in_the_metrics_starts_the_window_again(aws):
    host = aws.host()
    host.work(Load(gpu=None), aws.at(20))
    host.work(IDLE, aws.at(30))
    aws.run(100)
    assert stops(aws, host) == [90]


def test_one_failed_query_spares_that_host_and_no_other(aws):
    unread, other = aws.host(), aws.host()
    aws.cloudwatch.failing.add(unread.id)
    aws.cloudwatch.page_points = 10
    aws.run(70)
    assert (stops(aws, unread), stops(aws, other)) == ([], [60])


def test_a_finding_comes_again_only_after_it_cleared(aws):
    host = aws.host(busy_until=-20, then=Load(gpu=None))
    host.work(TRAINING, aws.at(30))
    host.work(Load(gpu=None), aws.at(60))
    aws.run(120)
    assert posted(aws, host.id, "blind") == [0, 70]


def test_a_fresh_host_gets_its_whole_window_and_time_to_start_its_agent(aws):
    fresh, blind = aws.host(age=0 * MINUTE), aws.host(age=0 * MINUTE, layout="none")
    aws.run(70)
    assert stops(aws, fresh) == [60]
    assert told(aws, blind.id) == [30]


@pytest.mark.parametrize("what", ["work", "snooze", "restart", "untag"])
def test_the_warning_is_cancelled_by(aws, what):
    host = aws.host()
    aws.run(53)
    if what == "work":
        host.work(TRAINING, aws.at(53))
        host.work(IDLE, aws.at(54))
    elif what == "snooze":
        host.tags["gpu-warden:snooze-until"] = "2027-01-12T11:50"
    elif what == "restart":
        host.become("stopped", now())
        host.become("running", now())
    else:
        del host.tags["gpu-warden"]
    aws.run(105)
    assert stops(aws, host) == []
    assert events(aws, host.id) == ["warned", "cancelled"]
    host.tags["gpu-warden"] = "dev"
    aws.run(130)
    assert stops(aws, host) == [warnings(aws, host)[1] + 10]


def test_a_warning_whose_deadline_is_long_past_is_given_again(aws):
    host = aws.host()
    aws.run(51)
    aws.wait(95)
    aws.run(110)
    assert (warnings(aws, host), stops(aws, host)) == ([50, 95], [105])


def test_sweeps_half_an_hour_apart_are_enough(aws):
    aws.schedules["sweep"] = 30
    host = aws.host()
    aws.run(100)
    assert stops(aws, host) == [90]


def test_a_tag_removed_after_the_decision_still_saves_the_host(aws):
    host = aws.host()
    aws.run(60)
    once_before(aws, "DescribeInstanceAttribute", lambda: host.tags.pop("gpu-warden"))
    aws.run(70)
    assert stops(aws, host) == []


def test_nothing_stops_while_slack_is_down_and_the_wait_runs_from_delivery(aws):
    host = aws.host()
    aws.slack.status = 503
    aws.run(120)
    assert stops(aws, host) == []
    assert aws.metrics["SlackUndelivered"]
    aws.slack.status = 200
    aws.run(140)
    assert (warnings(aws, host), stops(aws, host)) == ([120], [130])


def test_without_slack_a_logged_warning_counts(aws):
    aws.deploy("[slack]\nenabled = false")
    host = aws.host()
    aws.run(65)
    assert (stops(aws, host), aws.slack.posts) == ([60], [])
    assert [notice.code for notice in aws.notices] == ["stop-warning", "stopped"]


@pytest.mark.parametrize(("role", "settings"), [("watch", ""), ("dev", "dry_run = true")])
def test_watch_and_dry_run_say_it_once_and_write_only_to_the_table(aws, role, settings):
    aws.deploy(settings)
    host = aws.host(role)
    aws.run(150)
    assert told(aws, host.id) == told(aws, host.id, "would be stopped") == [50]
    assert {call.service for call in aws.calls.writes if call.caller} == {"dynamodb"}


@pytest.mark.parametrize("role", [None, "off", " False ", "NO"])
def test_a_host_that_has_not_opted_in_gets_no_write_and_no_word(aws, role):
    aws.host(role)
    aws.run(70)
    for_the_usage_record = ["BatchWriteItem", *["PutItem"] * 3]  # its uptime, the record's start, two hourly looks
    assert ([call.operation for call in aws.calls.writes if call.caller], aws.slack.posts) == (for_the_usage_record, [])


@pytest.mark.parametrize(
    "tags",
    [{"gpu-warden:idle-after": "soon"}, {"gpu-warden:idle_after": "8h"}, {"gpu-warden": " dev"}, {"gpu_warden": "off"}],
)
def test_an_unreadable_tag_makes_a_host_hands_off(aws, tags):
    host = aws.host(tags=tags)
    aws.run(100)
    assert (stops(aws, host), told(aws, host.id)) == ([], [0])
    assert next(iter(tags)) in said(aws, host.id)


def test_idle_after_sets_the_window_or_turns_it_off(aws):
    short, never = (aws.host(tags={"gpu-warden:idle-after": value}) for value in ("20 Minutes", "Never"))
    aws.run(100)
    assert (stops(aws, short), stops(aws, never)) == ([20], [])


@pytest.mark.parametrize(
    ("traits", "why"),
    [
        ({"tags": {"karpenter.sh/nodepool": "gpu"}}, "Karpenter"),
        ({"tags": {"kubernetes.io/cluster/ml": "owned"}}, "Kubernetes"),
        ({"more": {"Operator": {"Managed": True}}}, "an AWS service"),
        ({"more": {"CapacityReservationId": "cr-1"}}, "Capacity Reservation"),
        ({"more": {"InstanceLifecycle": "capacity-block"}}, "Capacity Block"),
        ({"stop_protected": True}, "stop protection"),
        ({"spot": "one-time"}, "one-time Spot"),
    ],
)
def test_hosts_that_must_not_be_stopped_are_reported_once(aws, traits, why):
    host = aws.host(**traits)
    aws.run(120)
    assert aws.calls.count("StopInstances") == 0
    assert told(aws, host.id) == told(aws, host.id, why) == [50]


def test_a_starved_gpu_and_a_hung_job_are_reported_and_left_running(aws):
    starved, hung = aws.host(then=Load(cores=3)), aws.host(then=Load(gpu=100, memory_traffic=0))
    healthy = aws.host(then=Load(gpu=100))
    aws.run(150)
    assert told(aws, starved.id) == told(aws, starved.id, "not using its GPUs") == [120]
    assert told(aws, hung.id) == told(aws, hung.id, "looks hung") == [30]
    assert told(aws, healthy.id) == []
    assert aws.calls.count("StopInstances") == 0


def test_the_cap_stops_the_most_expensive_first_and_the_rest_next_sweep(aws):
    aws.deploy("max_actions_per_sweep = 1")
    hosts = [aws.host("dev", kind) for kind in ("g4dn.xlarge", "p5.48xlarge", "g5.12xlarge")]
    aws.run(80)
    assert [stops(aws, host) for host in hosts] == [[70], [60], [65]]


def test_a_refused_stop_is_one_finding_and_holds_up_no_other_host(aws):
    aws.deploy("max_actions_per_sweep = 1")
    refused, other = aws.host("dev", "p5.48xlarge"), aws.host()
    aws.calls.refuse("StopInstances", "UnauthorizedOperation", refused.id)
    aws.run(200)
    assert stops(aws, other) == [60]
    assert (warnings(aws, refused), told(aws, refused.id, "UnauthorizedOperation")) == ([50], [60])
    aws.calls.before.clear()
    aws.run(215)
    assert stops(aws, refused) == [210]


@pytest.mark.parametrize("writes", range(1, 8))
def test_a_crash_after_any_write_of_a_stop_loses_nothing(aws, writes):
    host = aws.host()
    aws.run(60)
    aws.calls.crash_after_writes = writes
    aws.run(90)
    assert len(stops(aws, host)) == 1
    assert events(aws, host.id).count("stopped") == 1
    assert posted(aws, host.id, "stopped")


def test_overlapping_sweeps_warn_once(aws):
    host = aws.host()
    aws.run(50)
    once_before(aws, "DescribeInstanceAttribute", lambda: aws.invoke("sweep"))
    aws.run(70)
    assert (warnings(aws, host), stops(aws, host)) == ([50], [60])


def test_an_unknown_price_stays_unknown_and_a_failed_lookup_uses_the_table(aws):
    aws.calls.refuse("GetProducts", "AccessDeniedException", "g5.xlarge")
    unpriced, listed, spot = (
        aws.host("dev", "p5e.48xlarge"),
        aws.host(),
        aws.host("dev", "g5.2xlarge", spot="persistent"),
    )
    aws.run(55)
    assert "price unknown" in said(aws, unpriced.id)
    assert "$1.01/h" in said(aws, listed.id)
    assert "$0.42/h" in said(aws, spot.id)
    assert aws.calls.count("GetProducts") < 8


@pytest.mark.parametrize(("reporting", "stopped"), [(2, []), (4, [60])])
def test_an_agent_that_reads_twice_a_minute_cannot_hide_silent_cards(aws, reporting, stopped):
    host = aws.host("dev", "g5.12xlarge", age=0 * MINUTE)
    for name, cards in (("nvidia_smi_utilization_gpu", reporting), ("nvidia_smi_memory_used", 4)):
        aws.cloudwatch.publish("CWAgent", name, {"InstanceId": host.id}, Series(lambda _, n=cards: [0] * 2 * n))
    aws.run(70)
    assert stops(aws, host) == stopped


def test_a_stop_that_worked_on_a_first_try_whose_answer_was_lost_is_still_ours(aws, monkeypatch):
    host, stop = aws.host(), aws.ec2.stop_instances
    retried = {"ResponseMetadata": {"HTTPStatusCode": 200, "RetryAttempts": 1}}
    monkeypatch.setattr(aws.ec2, "stop_instances", lambda request: stop(request) and stop(request) | retried)
    aws.run(70)
    assert events(aws, host.id) == ["warned", "stopped"]


def test_an_event_about_a_stranger_asks_cloudwatch_nothing(aws):
    aws.invoke("react", {"source": "aws.ec2", "detail": {"instance-id": aws.host(None).id}})
    assert {service for caller, service, _ in aws.calls.counts if caller} == {"ec2", "dynamodb", "pricing"}


def test_only_an_instant_fleet_is_known_to_replace_nothing(aws):
    aws.ec2.fleets |= {"fleet-instant": "instant", "fleet-kept": "maintain"}
    instant, kept, unknown = (
        aws.host(tags={"aws:ec2:fleet-id": f"fleet-{name}"}) for name in ("instant", "kept", "unknown")
    )
    node = aws.host(tags={"aws:ec2:fleet-id": "fleet-instant", "karpenter.sh/nodepool": "gpu"})
    aws.run(80)
    assert [stops(aws, host) for host in (instant, kept, unknown, node)] == [[60], [], [], []]
    assert (
        told(aws, kept.id, "EC2 Fleet") == told(aws, unknown.id, "EC2 Fleet") == told(aws, node.id, "Karpenter") == [50]
    )

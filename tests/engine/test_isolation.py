"""One odd answer from AWS fails one resource, and a failed query clears no finding."""

import json

import pytest

from gpu_warden.core.parsing import Unreadable
from gpu_warden.kinds import kind_of
from gpu_warden.simulator.services.hosts.machine import Load
from tests.stories import HOURS, events, finish, posted, said, stops, terminations, told


def spoil(monkeypatch, service, operation, change):
    """Pass every answer of one operation through `change`."""
    original = getattr(service, operation)

    def spoilt(request):
        answer = original(request)
        change(answer)
        return answer

    monkeypatch.setattr(service, operation, spoilt)


@pytest.mark.parametrize(
    "document",
    [
        "not JSON",
        "[]",
        '{"terms": {"OnDemand": {"a": {}}}}',
        *(
            json.dumps({"product": {"attributes": {}}, "terms": {"OnDemand": {"a": {"priceDimensions": {"b": rate}}}}})
            for rate in ({"pricePerUnit": {"USD": usd}} for usd in ("", "NaN", "-1"))
        ),
    ],
)
def test_an_odd_price_document_is_passed_over(aws, monkeypatch, document):
    spoil(
        monkeypatch,
        aws.calls.stand_ins["pricing"],
        "get_products",
        lambda answer: answer["PriceList"].insert(0, document),
    )
    host = aws.host(busy_until=-100)
    aws.endpoint(tags={HOURS: "daily 08:00-20:00"})
    aws.schedules["endpoints"] = 5
    aws.run(11)
    assert (stops(aws, host), "$1.01/h" in said(aws, host.id), "$2.82/h" in said(aws, "chat")) == ([10], True, True)


@pytest.mark.with_failures
@pytest.mark.parametrize(
    "more",
    [{"State": {"Name": "sleeping"}}, {"LaunchTime": None}, {"BlockDeviceMappings": [{"Ebs": {"Status": "x"}}]}],
    ids=str,
)
def test_an_oddly_described_host_is_left_alone_and_still_holds_its_job(aws, more):
    job = {"gpu-warden:job": "llm"}
    hosts = [aws.host(busy_until=-100, tags=tags) for tags in (job, job, {})]
    aws.run(1)
    hosts[0].more = more
    aws.run(20)
    assert [stops(aws, host) for host in hosts] == [[], [], [10]]
    assert events(aws, hosts[0].id) == ["warned"]


@pytest.mark.parametrize("change", [{"Values": [0.0]}, {"StatusCode": None}, "NaN"], ids=str)
def test_an_odd_series_makes_its_own_host_unknown(aws, monkeypatch, change):
    def spoil_busy_series(answer):
        for result in answer["MetricDataResults"]:
            if 90 in result["Values"]:
                result.update({"Values": [float("nan")] * len(result["Values"])} if change == "NaN" else change)

    spoil(monkeypatch, aws.cloudwatch, "get_metric_data", spoil_busy_series)
    odd = aws.host(busy_until=-300, then=Load(gpu=90))
    other = aws.host(busy_until=-300)
    aws.run(20)
    assert (told(aws, odd.id), posted(aws, odd.id, "blind"), stops(aws, other)) == ([0], [0], [10])


def test_an_odd_snapshot_holds_up_no_termination(aws, monkeypatch):
    spoil(
        monkeypatch, aws.ec2, "describe_snapshots", lambda answer: answer["Snapshots"].append({"SnapshotId": "snap-1"})
    )
    host = aws.host("training")
    finish(host)
    aws.run(30)
    assert terminations(aws, host) == [25]


@pytest.mark.with_failures
def test_odd_autoscaling_or_an_odd_app_fails_its_own_resource_only(aws):
    aws.schedules = {"endpoints": 5}
    for name in ("odd", "other"):
        aws.endpoint(name, "async", tags={HOURS: "daily 08:00-20:00"})
        aws.sagemaker.add_app(name, "ml.g5.xlarge", {}, aws.start)
    del aws.sagemaker.apps["odd"]["DomainId"]
    aws.run(1)
    del aws.scaling.policies["endpoint/odd/variant/main"]["gpu-warden-tracking"][
        "TargetTrackingScalingPolicyConfiguration"
    ]
    aws.sagemaker.endpoints["other"].tags.clear()
    aws.run(11)
    assert list(aws.scaling.targets) == ["endpoint/odd/variant/main"]
    assert told(aws, "other does not shut down") == [0]


@pytest.mark.parametrize("tags", [{}, {"gpu-warden:idle-after": "never"}], ids=str)
def test_a_failed_query_does_not_clear_a_hung_job(aws, tags):
    host = aws.host(then=Load(gpu=100, memory_traffic=0), tags=tags)
    aws.run(40)
    aws.cloudwatch.failing.add(host.id)
    aws.run(50)
    aws.cloudwatch.failing.clear()
    aws.run(70)
    assert posted(aws, host.id, "hung") == [30]


def test_an_id_that_no_kind_owns_is_an_error(aws):
    assert kind_of(aws.deployment, "app/d-1/lab/JupyterLab/default").name == "notebook"
    with pytest.raises(Unreadable, match="vol-1 is not the id"):
        kind_of(aws.deployment, "vol-1")

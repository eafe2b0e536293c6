import pytest

from gpu_warden.clock import now
from tests.stories import stops, warnings


@pytest.mark.parametrize("layout", ["rollup", "per-gpu"])
def test_each_host_with_gpu_metrics_gets_one_alarm_with_no_action(aws, layout):
    host = aws.host("dev", "p5.48xlarge", busy_until=999, layout=layout)
    aws.host(layout="none")
    aws.host(None)
    aws.run(30)
    ((name, alarm),) = aws.cloudwatch.alarms.items()
    assert (name, alarm["EvaluationPeriods"], alarm.get("AlarmActions")) == (f"gpu-warden-idle-{host.id}", 50, None)
    assert aws.calls.count("PutMetricAlarm") == 1


def test_a_window_of_days_still_fits_cloudwatch(aws):
    aws.host(busy_until=999, tags={"gpu-warden:idle-after": "7d"})
    aws.run(1)
    (alarm,) = aws.cloudwatch.alarms.values()
    assert (alarm["Period"], alarm["EvaluationPeriods"]) == (3600, 168)


def test_the_alarm_goes_when_the_tag_or_the_host_does(aws):
    untagged, gone = aws.host(busy_until=999), aws.host(busy_until=999)
    aws.run(5)
    del untagged.tags["gpu-warden"]
    aws.invoke("react", {"source": "aws.ec2", "detail": {"instance-id": untagged.id}})
    assert list(aws.cloudwatch.alarms) == [f"gpu-warden-idle-{gone.id}"]
    gone.become("terminated", now())
    aws.run(10)
    assert aws.cloudwatch.alarms == {}


def test_a_warning_that_an_alarm_prompted_is_followed_up_at_its_deadline(aws):
    aws.alarms_ring, aws.schedules["sweep"] = True, 120
    host = aws.host(busy_until=5)
    aws.run(100)
    assert (warnings(aws, host), stops(aws, host)) == ([55], [66])  # its deadline is some seconds after minute 65

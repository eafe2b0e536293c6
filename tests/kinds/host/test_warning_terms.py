"""What a warning says, and what ends it. A host trains until minute 0, and a dev host is warned at minute 50."""

import pytest

from gpu_warden.clock import now
from gpu_warden.simulator.services.hosts.machine import IDLE, TRAINING
from tests.stories import HOURS, finish, posted, said, stops, terminations, told, warnings


def public(owner):
    association = {"PublicIp": "203.0.113.7", "IpOwnerId": owner}
    return {"PublicIpAddress": "203.0.113.7", "NetworkInterfaces": [{"Association": association}]}


@pytest.mark.parametrize(
    ("settings", "tags", "warned"),
    [
        ('host_check.local_data = "erase"', {}, [50, 55]),
        ("", {"gpu-warden:local-disk": "erase"}, [50, 55]),
        ('warn_before = "30m"', {}, [50, 55]),
        ('digest.hour = 7\ntraining.keep_stopped = "1h"', {}, [50]),
    ],
)
def test_a_warning_ends_when_a_setting_that_it_described_changes(aws, settings, tags, warned):
    host = aws.host()
    aws.run(52)
    aws.deploy(settings)
    host.tags |= tags
    aws.run(100)
    assert warnings(aws, host) == warned
    assert stops(aws, host)[0] >= warned[-1] + 10


def test_so_does_one_that_promised_four_days_but_not_a_notice_that_promised_no_expiry(aws):
    host = aws.host("training")
    finish(host, "failed")
    aws.run(2)
    aws.deploy('training.keep_stopped = "1h"')
    aws.run(30)
    aws.deploy('training = { keep_stopped = "1h", keep_snapshots = "1h" }')
    aws.run(40)
    assert warnings(aws, host) == [0, 5]
    assert posted(aws, host.id, "termination-notice", ahead=24 * 60) == [20]
    assert terminations(aws, host) == []


def test_and_a_notebooks(aws):
    tags = {"gpu-warden": "dev", HOURS: "daily 08:00-10:30"}
    notebook = aws.sagemaker.add_notebook("analysis", "ml.g5.xlarge", tags, aws.at(-60))
    aws.schedules = {"endpoints": 5}
    aws.run(22)
    aws.deploy('warn_before = "30m"')
    aws.run(50)
    assert posted(aws, "analysis", "stop-warning") == [20, 25]
    assert notebook["NotebookInstanceStatus"] == "InService"


def test_a_public_address_that_is_lost_is_named_and_the_start_gives_the_new_one(aws):
    temporary = aws.host(more=public("amazon"))
    elastic = aws.host(more=public("123456789012"))
    private = aws.host()
    aws.run(70)
    temporary.more = {"PublicIpAddress": "203.0.113.99"}
    for host in (temporary, elastic, private):
        host.become("running", now())
    aws.run(80)
    assert told(aws, temporary.id, "loses its public address 203.0.113.7") == [50]
    assert told(aws, temporary.id, "new public address is 203.0.113.99") == [70]
    assert "public" not in said(aws, elastic.id) + said(aws, private.id)


def restart_after_each_stop(aws, host, *, after, until, is_used=False):
    for minute in range(int((now() - aws.start).total_seconds() // 60) + 1, until):
        aws.run(minute)
        if host.state == "stopped" and minute >= stops(aws, host)[-1] + after:
            host.become("running", now())
            host.work(TRAINING if is_used else IDLE, now())
            host.work(IDLE, aws.at(minute + 3))


@pytest.mark.parametrize("after", [2, 30])
def test_where_something_undoes_each_stop_it_says_so_once_and_stands_down_until_it_is_told(aws, after):
    host = aws.host()
    restart_after_each_stop(aws, host, after=after, until=400)
    host.work(TRAINING, now())
    host.work(IDLE, aws.at(420))
    aws.run(500)
    assert len(stops(aws, host)) == 3
    assert len(told(aws, host.id, "something started it again")) == 1
    host.tags["gpu-warden"] = "watch"
    aws.run(510)
    host.tags["gpu-warden"] = "dev"
    aws.run(530)
    assert len(stops(aws, host)) == 4


@pytest.mark.parametrize(("after", "is_used"), [(2, True), (45, False)])
def test_a_person_who_comes_back_is_no_such_thing(aws, after, is_used):
    host = aws.host()
    restart_after_each_stop(aws, host, after=after, until=420, is_used=is_used)
    assert len(stops(aws, host)) > 3

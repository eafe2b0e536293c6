import pytest

from gpu_warden.clock import now
from gpu_warden.core.units import DAY, MINUTE
from gpu_warden.simulator.services.hosts.machine import Load
from tests.stories import posted, said

ONE_CARD = Load(gpu=(80, 0, 0, 0), cores=2)


def uses_one_card(aws, role="dev", busy=ONE_CARD, age=8 * DAY, **traits):
    return aws.host(role, "g5.12xlarge", busy=busy, busy_until=10**5, age=age, **traits)


@pytest.mark.parametrize("layout", ["rollup", "per-gpu"])
def test_a_week_of_spare_cards_is_one_finding_with_the_command(aws, layout):
    host = uses_one_card(aws, layout=layout)
    aws.schedules["sweep"] = 120
    aws.run(3 * 1440)
    assert len(posted(aws, host.id, "spare-cards")) == 1
    assert f"gpu-warden resize {host.id} g5.4xlarge" in said(aws, host.id)


@pytest.mark.parametrize(
    "traits",
    [
        {"role": "training"},
        {"age": 6 * DAY},
        {"spot": "persistent"},
        {"tags": {"gpu-warden:job": "a"}},
        {"busy": Load(gpu=80)},
        {"busy": Load(gpu=(80, 0, 0, 0), cores=47)},
    ],
    ids=["training", "young", "Spot", "in a job", "all cards", "all cores"],
)
def test_other_hosts_get_no_such_advice(aws, traits):
    host = uses_one_card(aws, **traits)
    aws.run(10)
    assert posted(aws, host.id, "spare-cards") == []


@pytest.mark.parametrize("load", [Load(gpu=80), Load(gpu=None)], ids=["all cards worked", "nothing was measured"])
def test_one_day_of_the_week_can_rule_it_out(aws, load):
    host = uses_one_card(aws)
    host.work(load, now() - 5 * DAY)
    host.work(ONE_CARD, now() - 4 * DAY)
    aws.run(10)
    assert posted(aws, host.id, "spare-cards") == []


def test_the_week_is_read_once_a_day(aws):
    uses_one_card(aws)
    aws.run(5)
    read = aws.cloudwatch.points_read
    aws.run(65)
    assert aws.cloudwatch.points_read - read < read / 4


def test_minutes_of_work_do_not_stand_for_a_week(aws):
    host = uses_one_card(aws, age=60 * DAY)
    host.become("stopped", now() - 8 * DAY)
    host.become("running", now() - 40 * MINUTE)
    aws.run(10)
    assert posted(aws, host.id, "spare-cards") == []


def test_the_finding_names_the_tool_that_would_undo_it(aws):
    host = uses_one_card(aws, tags={"aws:cloudformation:stack-name": "lab"})
    aws.run(10)
    assert "CloudFormation may undo" in said(aws, host.id)

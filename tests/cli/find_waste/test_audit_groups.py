"""The audit's advice for hosts that an Auto Scaling group runs, and for hosts that `resize` can move."""

import pytest

from gpu_warden.core.units import DAY
from gpu_warden.simulator.services.catalog import SPOT_SHARE
from gpu_warden.simulator.services.hosts.machine import TRAINING, Load

ONE_CARD = Load(gpu=(90, 0, 0, 0), cores=2)


def host(aws, role=None, instance_type="g5.xlarge", **traits):
    return aws.host(role, instance_type, age=10 * DAY, busy_until=-99_999, **traits)


def members(aws, name, count, tags=(), **traits):
    return [host(aws, tags={"aws:autoscaling:groupName": name, **dict(tags)}, **traits) for _ in range(count)]


def test_each_idle_group_is_one_entry_that_names_it(aws, cli):
    members(aws, "workers", 3)
    members(aws, "canary", 1)
    advice = cli("audit").out.partition("What to do")[2]
    assert ("the group workers, 3 hosts" in advice, "the group canary, 1 host" in advice) == (True, True)
    assert advice.count("gpu-warden = inference") == 2


def test_a_group_that_a_cluster_sizes_is_not_told_to_opt_in(aws, cli):
    members(aws, "nodes", 2, tags={"eks:nodegroup-name": "gpu"})
    out = cli("audit").out
    assert ("Scale it down in" in out, "inference" in out) == (True, False)


@pytest.mark.parametrize(("count", "on_spot"), [(1, 0), (2, 1), (3, 1), (4, 2)])
def test_a_mixed_policy_saves_only_for_the_members_that_would_be_on_spot(aws, cli, count, on_spot):
    members(aws, "workers", count, then=TRAINING)
    result = cli("audit", "--json")
    assert result.data["monthly_saving"] == pytest.approx(on_spot * 1.006 * (1 - SPOT_SHARE) * 730, rel=0.01)
    assert ("price-capacity-optimized" in result.out) == bool(on_spot)


def test_a_group_that_has_spot_members_or_runs_one_job_gets_no_mixed_policy(aws, cli):
    members(aws, "mixed", 2, then=TRAINING)
    members(aws, "mixed", 1, then=TRAINING, spot="one-time")
    members(aws, "job", 2, tags={"gpu-warden:job": "a"}, then=TRAINING)
    assert "mixed instances" not in cli("audit", "--json").out


def test_a_move_names_the_command_or_else_the_launch_template(aws, cli):
    host(aws, "dev", "g5.12xlarge", then=ONE_CARD)
    members(aws, "workers", 1, instance_type="g5.12xlarge", then=ONE_CARD)
    out = " ".join(cli("audit").out.split())
    assert (out.count("gpu-warden resize NAME g5.4xlarge"), out.count("launch template")) == (1, 1)

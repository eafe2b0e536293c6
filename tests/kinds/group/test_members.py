"""What a group says on behalf of its members."""

import pytest

from gpu_warden.clock import now
from gpu_warden.core.facts.ec2 import GROUP_NAME
from gpu_warden.simulator.services.hosts.machine import TRAINING
from tests.kinds.group.stories import ID, codes, serving
from tests.stories import posted, said, told

DEV = {"gpu-warden": "dev"}


def test_only_idle_members_of_an_untagged_group_run_up_a_cost(aws):
    group = serving(aws, None, member_tags=DEV, type="p4d.24xlarge")
    group.members[0].work(TRAINING, aws.at(-60))
    for minute in range(0, 30 * 60, 60):
        aws.wait(minute)
        aws.invoke("sweep")
    (record,) = aws.records("group").all()
    assert record.findings[0].cost.hourly == pytest.approx(record.resource.hourly / 2)
    assert len(told(aws, ID, "so far")) == 1
    assert f"Idle now: {group.members[1].id}." in said(aws, ID)


@pytest.mark.parametrize("role", [None, "inference"])
def test_a_host_that_carries_its_name_but_is_no_member_is_named(aws, role):
    serving(aws, role, minimum=0, desired=0)
    pooled = aws.host(tags={GROUP_NAME: "serving"})
    aws.run(70)
    assert len(told(aws, pooled.id)) == 1


@pytest.mark.parametrize("role", [None, "inference"])
def test_a_members_typo_is_announced_once_and_at_once(aws, role):
    group = serving(aws, role, member_tags={"gpu-warden": role or "dev"})
    aws.run(4)
    group.members[0].tags["gpu-warden:idle-afterr"] = "2h"
    aws.run(70)
    assert posted(aws, ID, "member-tag") == [5]
    assert "stopped" not in codes(aws)


@pytest.mark.parametrize("how", ["Pending:Wait", "Terminating:Wait", "stopped"])
def test_a_member_that_is_stuck_is_a_finding_after_an_hour(aws, how):
    group = serving(aws)
    if how == "stopped":
        group.members[0].become("stopped", now())
    else:
        group.lifecycles[group.members[0].id] = how
    aws.run(110)
    assert posted(aws, ID, "stuck") == [80]
    assert "an hour at list price" in said(aws, ID)


def test_members_with_only_a_job_tag_have_not_opted_in(aws):
    serving(aws, None, member_tags={"gpu-warden:job": "tune"})
    aws.run(20)
    assert codes(aws) == []

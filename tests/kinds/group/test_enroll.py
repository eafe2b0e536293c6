"""`enroll` tags a group only if it is named, and never its members."""

import pytest

from tests.cli import conftest
from tests.kinds.group.stories import ID
from tests.stories import HOURS

cli = conftest.cli
DAYS = "daily 08:00-20:00"


def tagging(aws):
    return [call for call in aws.calls.writes if call.service in ("ec2", "autoscaling")]


@pytest.fixture
def group(aws):
    return aws.group("serving", None, tags={"team": "ml"}, member_tags={"Name": "serving", "team": "ml"})


@pytest.mark.parametrize("name", ["serving", ID])
def test_it_tags_the_group_and_says_what_follows(aws, cli, group, name):
    result = cli("enroll", name, "--role", "inference", "--hours", DAYS, "--yes")
    assert "terminated with their disks" in " ".join(result.out.split())
    assert group.tags == {"team": "ml", "gpu-warden": "inference", HOURS: DAYS}
    (call,) = tagging(aws)
    assert not any(tag["PropagateAtLaunch"] for tag in call.request["Tags"])


def test_a_filter_tags_neither_a_group_nor_its_members(aws, cli, group):
    assert ID in cli("enroll", "--tag", "team=ml", "--yes").out
    assert tagging(aws) == []


def test_a_member_is_refused_with_its_groups_id_but_can_opt_out(aws, cli, group):
    member = group.members[0]
    assert ID in cli("enroll", member.id, "--yes").err
    assert tagging(aws) == []
    cli("enroll", member.id, "--role", "off", "--yes")
    assert member.tags["gpu-warden"] == "off"


def test_terraform_gets_a_groups_own_form_of_tags(cli, group):
    out = cli("enroll", ID, "--hours", DAYS, "--print", "terraform").out
    assert out.count("propagate_at_launch = false") == 2
    assert "gpu-warden:own-sizes" in out


def test_whoever_may_not_list_groups_is_told_so_only_of_a_group(aws, cli):
    aws.calls.refuse("DescribeAutoScalingGroups", "AccessDenied", status=403)
    assert "is called bocks" in cli("enroll", "bocks").err
    assert "AccessDenied" in cli("enroll", ID).err

import pytest

from gpu_warden.aws.console import ConsolePage
from tests.stories import said, stops

HERE = 'account = "123456789012", region = "us-east-1"'


@pytest.mark.parametrize(
    ("settings", "aliases", "location"),
    [
        ("", [], "account 123456789012, us-east-1"),
        ("", ["acme-lab"], "acme-lab (123456789012), us-east-1"),
        (f'stack.targets = [{{ {HERE}, name = "research" }}]', ["acme-lab"], "research (123456789012), us-east-1"),
    ],
)
@pytest.mark.parametrize("count", [1, 30])
def test_every_message_names_its_account_and_region_and_links_to_each_host(aws, settings, aliases, location, count):
    aws.deploy(settings)
    aws.iam.aliases = aliases
    hosts = [aws.host(busy_until=-100) for _ in range(count)]
    aws.run(15)
    aws.invoke("digest")
    assert all(location in post.text and location in post.body["text"] for post in aws.slack.posts)
    for host in hosts:
        assert said(aws, host.id).count(f"ec2/home?region=us-east-1#InstanceDetails:instanceId={host.id}|") == 2


def test_an_alias_that_cannot_be_read_holds_no_warning_up(aws):
    aws.calls.refuse("ListAccountAliases", "AccessDenied")
    host = aws.host(busy_until=-100)
    aws.run(15)
    assert (stops(aws, host), aws.calls.count("ListAccountAliases")) == ([10], 1)


@pytest.mark.parametrize(("region", "stopped"), [("us-east-1", []), ("eu-west-1", [10])])
def test_a_targets_dry_run_holds_in_its_own_stack_only(aws, region, stopped):
    aws.deploy(f'stack.targets = [{{ account = "123456789012", region = "{region}", dry_run = true }}]')
    host = aws.host(busy_until=-100)
    aws.run(15)
    assert stops(aws, host) == stopped


def test_a_name_cannot_break_out_of_a_link():
    url = ConsolePage(service="eks", path="/clusters/", name="a|b> <!here>").url("cn-north-1")
    assert url == "https://console.amazonaws.cn/eks/home?region=cn-north-1#/clusters/a%7Cb%3E%20%3C%21here%3E"

import json
from types import SimpleNamespace

import pytest

from gpu_warden.kinds.host.check.diagnosis import rollout_command
from gpu_warden.simulator.services.cloudwatch import Series
from gpu_warden.simulator.services.hosts.machine import TRAINING, Load
from tests.stories import HOURS


def fixes(result):
    return {check["name"]: check["fix"] for check in result.data["checks"] if not check["ok"]}


def test_doctor_passes_a_healthy_stack_and_posts_only_on_request(aws, cli):
    aws.host(then=TRAINING)
    aws.run(20)
    assert (cli("doctor").status, aws.slack.posts) == (0, [])
    assert (cli("doctor", "--test-message").status, len(aws.slack.posts)) == (0, 1)


def test_doctor_leads_with_what_fails_and_counts_the_rest(aws, cli):
    for _ in range(5):
        aws.host(busy_until=999)
    blind = aws.host(layout="none")
    aws.run(10)
    failure, fix, _version, count = cli("doctor").out.splitlines()
    assert failure.startswith("FAIL") and blind.id in failure and "Fix:" in fix
    assert count == "1 check failed, and 9 passed. To list those that passed, add --verbose."
    assert cli("doctor", "--verbose").out.count("\nok ") == 9


def test_doctor_mentions_a_dry_run_although_that_is_no_failure(aws, cli):
    aws.deploy("dry_run = true")
    result = cli("doctor")
    assert (result.status, "dry run" in result.out) == (0, True)


def test_doctor_gives_each_failure_its_own_fix(aws, cli):
    bare, elsewhere = aws.host(layout="none"), aws.host(layout="none")
    dead, misspelt = aws.host(then=Load(gpu=None)), aws.host(tags={"gpu-warden:idle-after": "soon"})
    aws.cloudwatch.publish("Lab", "nvidia_smi_utilization_gpu", {"InstanceId": elsewhere.id}, Series(lambda _: [0]))
    aws.connect_slack("never set")
    aws.wait(30)
    cli("pause")
    result = cli("doctor", "--json")
    expected = {
        "stack": "gpu-warden resume",
        "sweeps": "schedule",
        "Slack": "gpu-warden connect-slack",
        bare.id: "start-associations-once",
        elsewhere.id: 'metrics.namespace = "Lab"',
        dead.id: "systemctl restart",
        misspelt.id: "Correct the tag",
    }
    assert (result.status, fixes(result).keys()) == (1, expected.keys())
    assert all(words in fixes(result)[name] for name, words in expected.items())


def test_doctor_sees_that_slack_refuses_messages(aws, cli):
    aws.host(busy_until=-100)
    aws.slack.status = 404
    aws.run(6)
    assert fixes(cli("doctor", "--json", "--test-message")) == {"Slack": "gpu-warden connect-slack"}
    aws.slack.status = 200
    assert fixes(cli("doctor", "--json")) == {"Slack": "gpu-warden doctor --test-message"}


def test_a_webhook_that_was_cut_short_passes_neither_connect_slack_nor_doctor(aws, cli):
    aws.invoke("sweep")
    assert cli("doctor").status == 0
    assert aws.slack.posts == []
    aws.slack.status = 302
    assert cli("connect-slack", stdin=aws.slack.webhook[:-9]).refused("cut short")
    assert fixes(cli("doctor", "--json")) == {"Slack": "gpu-warden connect-slack"}


def test_doctor_says_which_configuration_kept_the_rollout_off(aws, cli):
    host = aws.host(layout="none")
    host.inside.rollout_error = "file_own.json publishes to the namespace Lab, which ours would change."
    aws.invoke("sweep")
    assert fixes(cli("doctor", "--json"))[host.id].startswith(host.inside.rollout_error)


def stored(aws):
    return aws.session.client("secretsmanager").get_secret_value(SecretId=aws.deployment.secret)["SecretString"]


def test_connect_slack_proves_credentials_before_it_stores_them_and_never_prints_them(aws, cli):
    bot = {"bot_token": "xoxb-private", "channel": "C0"}
    results = [cli("connect-slack", stdin=f"\ufeff{json.dumps(bot)}\r\n")]
    assert (json.loads(stored(aws)), len(aws.slack.posts)) == (bot, 1)
    aws.slack.status = 404
    results += [cli("connect-slack", stdin=f"{aws.slack.url}/private"), cli("connect-slack", stdin="private")]
    assert results[1].refused("Slack answered 404")
    assert results[2].refused("neither an https webhook")
    assert json.loads(stored(aws)) == bot
    assert "private" not in repr(results)


def test_enroll_shows_its_plan_and_writes_only_after_a_yes(aws, cli):
    host = aws.host(None)
    declined = cli("enroll", host.id, "--idle-after", "2h", stdin="n\n")
    assert "gpu-warden = dev; gpu-warden:idle-after = 2h" in declined.out
    assert (declined.status, host.tags) == (1, {})
    assert cli("enroll", host.id, "--idle-after", "2h", stdin="y\n").status == 0
    assert host.tags == {"gpu-warden": "dev", "gpu-warden:idle-after": "2h"}


def test_enroll_by_filter_takes_gpu_hosts_and_endpoints_and_respects_earlier_choices(aws, cli):
    team = {"Team": "Vision"}
    hosts = [aws.host(None, tags=team), aws.host("training", tags=team), aws.host("off", tags=team)]
    hosts += [aws.host(None, "m5.large", tags=team), aws.host(None)]
    served = aws.endpoint(role=None, tags=team)
    assert (
        cli(
            "enroll", "--tag", "team = vision", "--hours", "Mon, Wed 8:00\N{EN DASH}20:00; Sat 10:00-14:00", "-y"
        ).status
        == 0
    )
    assert [host.tags.get("gpu-warden") for host in hosts] == ["dev", "training", "off", None, None]
    assert served.tags == team | {"gpu-warden": "inference", HOURS: "Mon+Wed 8:00-20:00 / Sat 10:00-14:00"}


def test_enroll_offers_custodians_hours(aws, cli):
    host, kept = (aws.host(None, tags={"maid_offhours": "off=(M-F,19);on=(M-F,7);tz=pt"}) for _ in range(2))
    cli("enroll", host.id, "-y")
    cli("enroll", kept.id, "-y", "--no-translate")
    assert (host.tags[HOURS], HOURS in kept.tags) == ("Mon-Fri 07:00-19:00 America/Los_Angeles", False)


@pytest.mark.parametrize(
    ("arguments", "why"),
    [
        ([], "Name what to enroll"),
        (["--tag", "team"], "Name what to enroll"),
        (["--tag", "team=none"], "has team=none"),
        (["box", "--tag", "team=none"], "not both"),
        (["box", "bax"], "did you mean box?"),
        (["box", "--hours", "9 to 5"], "A valid example"),
        (["box", "--role", "inference"], "another kind of resource"),
    ],
)
def test_enroll_writes_nothing_if_anything_is_wrong(aws, cli, arguments, why):
    host = aws.host(None, tags={"Name": "box"})
    assert cli("enroll", "-y", *arguments).refused(why)
    assert host.tags == {"Name": "box"}


@pytest.mark.parametrize(
    ("tags", "arguments", "note"),
    [
        ({"gpu-warden:finished": "succeeded 2027-01-12T09:00Z"}, ["--role", "training"], "terminated soon"),
        ({"eks:nodegroup-name": "pool"}, [], "only reported"),
        ({"ray-cluster-name": "tune"}, [], "node of the Ray cluster tune. While other nodes run it is only reported"),
        ({}, ["--hours", "Mon-Fri 9:00-5:00"], "past midnight"),
    ],
)
def test_enroll_points_out_what_would_surprise(aws, cli, tags, arguments, note):
    assert note in cli("enroll", aws.host(None, tags=tags).id, *arguments, stdin="n\n").out


def test_doctor_names_the_oldest_agent_and_spots_an_older_one(aws, cli):
    host = aws.host(layout="none")
    aws.run(20)
    before = fixes(cli("doctor", "--json"))[host.id]
    assert "1.300061.0" in before
    assert "${aws:InstanceId}" not in before
    placeholder = {"InstanceId": "${aws:InstanceId}"}
    aws.cloudwatch.publish("CWAgent", "nvidia_smi_utilization_gpu", placeholder, Series(lambda _: [0]))
    assert "the text ${aws:InstanceId} as its id" in fixes(cli("doctor", "--json"))[host.id]


def test_enroll_prints_the_command_that_starts_the_rollout_on_one_line_and_only_for_hosts(aws, cli):
    last_line = cli("enroll", aws.host(None).id, "-y").out.splitlines()[-1]
    assert last_line.startswith("aws ssm start-associations-once --region us-east-1")
    assert last_line.endswith("--output text)")
    assert "start-associations-once" not in cli("enroll", aws.endpoint(role=None).name, "-y").out
    silenced = cli("enroll", aws.host(None).id, "--role", "off", "-y").out
    assert ("Tagged 1 of 1" in silenced, "start-associations-once" in silenced) == (True, False)


def test_the_rollout_command_uses_the_profile_that_enroll_used():
    clients = SimpleNamespace(region="eu-west-1", session=SimpleNamespace(profile_name="ml; dev"))
    assert rollout_command(clients).count("--region eu-west-1 --profile 'ml; dev' ") == 2

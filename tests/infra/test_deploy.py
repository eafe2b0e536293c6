import json

from tests.infra.emulated import emulated_account

# Too large for one parameter. The bundle has no holidays library, so its dates must have come with it.
SETTINGS = (
    'holidays = ["DE-BY"]\n'
    + "".join(f'[[policy]]\nname = "team-{number}"\nmatch = {{ team = "{number}" }}\n' for number in range(199))
    + '[[policy]]\nname = "rest"\nwarn_before = "2m"'
)


def test_the_deployed_bundle_warns_then_stops_an_idle_host_and_the_stack_leaves_cleanly(tmp_path):
    with emulated_account(tmp_path) as aws:
        app = aws.synth("cdk.out", SETTINGS)
        aws.cdk("bootstrap", "--app", app)
        aws.deploy(app)
        aws.call("gpu-warden", "connect-slack", input=aws.slack.webhook)
        aws.publish_idleness()
        aws.sweep()
        assert ("stops in 2m" in aws.messages()[0].text, aws.ec2.state) == (True, "running")
        assert aws.client("cloudwatch").describe_alarms(AlarmNamePrefix="gpu-warden-idle-")["MetricAlarms"]
        assert json.loads(aws.call("gpu-warden", "explain", aws.ec2.HOST, "--json"))["verdict"] == "warned"
        aws.wait_for_the_deadline()
        aws.sweep()
        assert ("was stopped" in aws.messages()[1].text, aws.ec2.state) == (True, "stopped")
        aws.cdk("destroy", "--app", app, "--force")
        assert aws.client("cloudwatch").describe_alarms()["MetricAlarms"] == []
        assert aws.client("lambda").list_functions()["Functions"] == []
        assert len(aws.client("dynamodb").list_tables()["TableNames"]) == 1

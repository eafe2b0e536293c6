import json
import sys

import pytest

from tests.infra.conftest import ROOT
from tests.infra.emulated import emulated_account
from tests.infra.on_host.machine import erase
from tests.infra.on_host.trees import described, grow_tree

# Too large for one parameter. The bundle has no holidays library, so its dates must have come with it.
MANY_SETTINGS = (
    'holidays = ["DE-BY"]\nhost_check.save_bucket = "saved-{account}-{region}"\n'
    + "".join(f'[[policy]]\nname = "team-{number}"\nmatch = {{ team = "{number}" }}\n' for number in range(199))
    + '[[policy]]\nname = "rest"\nwarn_before = "2m"'
)


@pytest.mark.skipif(sys.platform != "linux", reason="The scripts for hosts run on Linux.")
def test_with_no_settings_a_host_is_copied_warned_and_stopped_and_gets_its_files_back(tmp_path):
    with emulated_account(tmp_path) as aws:
        app = aws.synth("cdk.out", "")
        aws.cdk("bootstrap", "--app", app)
        aws.deploy(app)
        aws.call("gpu-warden", "connect-slack", input=aws.slack.webhook)
        disk = aws.manage_host(app)
        (disk / "model").write_text("weights")
        grow_tree(disk)
        before = described(disk)
        aws.publish_idleness()
        aws.sweep()  # it begins the copy
        aws.sweep()
        (warning,) = aws.messages()
        assert ("stops in 10m" in warning.text, "has been copied" in warning.text) == (True, True)
        assert aws.client("cloudwatch").describe_alarms(AlarmNamePrefix="gpu-warden-idle-")["MetricAlarms"]
        assert json.loads(aws.call("gpu-warden", "explain", aws.ec2.HOST, "--json"))["verdict"] == "warned"
        aws.let_pass(minutes=20)
        aws.sweep()
        assert ("was stopped" in aws.messages()[1].text, aws.ec2.state) == (True, "stopped")

        erase(disk)
        aws.ec2.start()
        aws.sweep()  # it begins the restore
        aws.sweep()
        assert "has its files back" in aws.messages()[2].text
        assert described(disk) == before

        bucket = aws.bucket()
        aws.cdk("destroy", "--app", app, "--force")
        assert aws.client("cloudwatch").describe_alarms()["MetricAlarms"] == []
        assert aws.client("lambda").list_functions()["Functions"] == []
        assert len(aws.client("dynamodb").list_tables()["TableNames"]) == 1
        assert aws.client("s3").list_objects_v2(Bucket=bucket)["KeyCount"] == 2


def test_a_new_stack_takes_over_the_save_bucket_of_a_destroyed_one_and_reads_many_settings(tmp_path):
    with emulated_account(tmp_path) as aws:
        app = aws.synth("cdk.out", MANY_SETTINGS)

        def make(verb, *options):
            settings = f"--context=gpu-warden:settings={tmp_path}/settings.toml"
            path = {"PATH": f"{ROOT}/node_modules/.bin:{aws.variables['PATH']}"}
            aws.call(sys.executable, "infra/deploy.py", verb, settings, "--app", app, *options, variables=path)

        make("deploy", "--require-approval", "never")
        s3, bucket = aws.client("s3"), aws.bucket()
        s3.put_object(Bucket=bucket, Key="a.tar", Body=b"a copy")
        make("deploy", "--require-approval", "never")
        assert s3.get_bucket_policy(Bucket=bucket)["Policy"]
        make("destroy", "--force")
        as_in_release_0_1 = {"Status": "Enabled", "Filter": {"Prefix": ""}, "Expiration": {"Days": 14}}
        s3.put_bucket_lifecycle_configuration(Bucket=bucket, LifecycleConfiguration={"Rules": [as_in_release_0_1]})
        make("deploy", "--require-approval", "never")
        assert (aws.bucket(), s3.get_object(Bucket=bucket, Key="a.tar")["Body"].read()) == (bucket, b"a copy")
        assert "Expiration" not in s3.get_bucket_lifecycle_configuration(Bucket=bucket)["Rules"][0]
        assert "ec2:SourceInstanceARN" in s3.get_bucket_policy(Bucket=bucket)["Policy"]

        aws.call("gpu-warden", "connect-slack", input=aws.slack.webhook)
        aws.manage_host(app)
        aws.publish_idleness()
        aws.sweep()
        assert "stops in 2m" in aws.messages()[0].text
        assert json.loads(aws.call("gpu-warden", "explain", aws.ec2.HOST, "--json"))["verdict"] == "warned"

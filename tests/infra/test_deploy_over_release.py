"""`make check-upgrade`, which first unpacks the first release and fetches the wheels of its bundle."""

import json
import os

import pytest

from gpu_warden.aws.names import SECRET
from tests.infra.emulated import emulated_account
from tests.programs import TOOLS

FIRST_RELEASE = TOOLS / "first-release"


@pytest.mark.upgrade
def test_it_keeps_the_table_and_the_secret_and_finishes_a_stop_that_the_first_release_warned_of(tmp_path):
    its_code = {"PYTHONPATH": os.pathsep.join(str(FIRST_RELEASE / name) for name in ("functions", "infra"))}
    with emulated_account(tmp_path) as aws:

        def what_must_stay():
            (table,) = aws.client("dynamodb").list_tables()["TableNames"]
            created = aws.client("dynamodb").describe_table(TableName=table)["Table"]["CreationDateTime"]
            secret = aws.client("secretsmanager").get_secret_value(SecretId=SECRET)
            return table, created, secret["ARN"], secret["SecretString"]

        old = aws.synth("old", "", cwd=FIRST_RELEASE, variables=its_code)
        new = aws.synth("new", "")
        assert list(old.glob("asset.*/gpu_warden/rules")) and not list(old.glob("asset.*/gpu_warden/engine"))
        aws.cdk("bootstrap", "--app", old)
        aws.deploy(old)
        aws.client("secretsmanager").put_secret_value(SecretId=SECRET, SecretString=aws.slack.webhook)
        aws.publish_idleness()
        aws.sweep()
        assert ("stops in 10m" in aws.messages()[0].text, aws.ec2.state) == (True, "running")
        before = what_must_stay()

        aws.deploy(new)
        assert what_must_stay() == before
        aws.manage_host(new)
        aws.let_pass(minutes=10)
        aws.sweep()
        _, stopped = aws.messages()  # with no second warning
        assert ("To start it again: gpu-warden start" in stopped.text, aws.ec2.state) == (True, "stopped")
        history = json.loads(aws.call("gpu-warden", "explain", aws.ec2.HOST, "--json"))["history"]
        assert [entry["event"] for entry in history] == ["warned", "stopped"]

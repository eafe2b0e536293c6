"""The real CDK command line against ministack on loopback, which runs the deployed bundle."""

import json
import os
import re
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import boto3
from botocore.config import Config

from gpu_warden.core.units import MINUTE
from gpu_warden.simulator.slack import SlackStandIn
from tests.infra.conftest import ROOT, Template
from tests.infra.local_bundle import LOCAL
from tests.infra.loopback_ec2 import LoopbackEc2
from tests.infra.loopback_ssm import LoopbackSsm
from tests.infra.on_host.machine import Machine
from tests.loopback_host import LoopbackHost
from tests.programs import BIN, emulator, free_port


@dataclass
class EmulatedAccount:
    folder: Path
    variables: dict
    ec2: LoopbackEc2
    ssm: LoopbackSsm
    host_url: str
    slack: SlackStandIn

    def call(self, *command, cwd=ROOT, variables=None, **more):
        env = self.variables | (variables or {})
        done = subprocess.run(command, env=env, cwd=cwd, capture_output=True, text=True, timeout=300, **more)
        log = (self.folder / "emulator.log").read_text()
        assert done.returncode == 0, (done.stdout + done.stderr)[-2000:] + log[-1000:]
        return done.stdout

    def cdk(self, *arguments, **more):
        return self.call(ROOT / "node_modules/.bin/cdk", "--no-notices", *arguments, **more)

    def synth(self, name, settings, **more):
        """Returns what `--app` takes."""
        (self.folder / "settings.toml").write_text(settings)
        context = [f"gpu-warden:settings={self.folder}/settings.toml", f"gpu-warden:platform={','.join(LOCAL)}"]
        self.cdk("synth", "--quiet", "--output", self.folder / name, *(f"--context={pair}" for pair in context), **more)
        return self.folder / name

    def deploy(self, app):
        self.cdk("deploy", "--app", app, "--require-approval", "never")

    def bucket(self):
        (stack,) = self.client("cloudformation").describe_stacks(StackName="GpuWarden")["Stacks"]
        return next(output["OutputValue"] for output in stack["Outputs"] if "CopiesBucket" in output["OutputKey"])

    def manage_host(self, app):
        """From now on Run Command runs that app's documents for real. Returns the host's local disk."""
        template = Template(json.loads((app / "GpuWarden.template.json").read_text()))
        machine = self.ssm.machine = Machine(self.folder / "machine", template, self.bucket())
        machine.variables = dict.fromkeys(("AWS_ENDPOINT_URL", "AWS_EC2_METADATA_SERVICE_ENDPOINT"), self.host_url)
        machine.variables["AWS_EC2_METADATA_DISABLED"] = "false"
        return machine.mount(self.folder / "nvme", machine.disk("nvme1n1"))

    def client(self, service):
        where = {"region_name": "us-east-1", "endpoint_url": self.variables["AWS_ENDPOINT_URL"]}
        return boto3.client(service, config=Config(proxies={}), **where)

    def sweep(self):
        functions = self.client("lambda").list_functions()["Functions"]
        (sweep,) = (function["FunctionName"] for function in functions if ".sweep." in function["Handler"])
        answer = self.client("lambda").invoke(FunctionName=sweep, Payload="{}")
        assert "FunctionError" not in answer, answer["Payload"].read()

    def publish_idleness(self):
        now = datetime.now(UTC)
        dimensions = [{"Name": "InstanceId", "Value": self.ec2.HOST}]
        for namespace, name in (("CWAgent", "nvidia_smi_utilization_gpu"), ("AWS/EC2", "CPUUtilization")):
            points = [
                {"MetricName": name, "Dimensions": dimensions, "Timestamp": now - back * MINUTE, "Value": 0}
                for back in range(150)
            ]
            self.client("cloudwatch").put_metric_data(Namespace=namespace, MetricData=points)

    def messages(self):
        return self.slack.about(self.ec2.HOST)

    def let_pass(self, minutes):
        """The emulator's clock cannot be moved, so all that is known of the host is made older instead."""
        table = self.client("dynamodb")
        (name,) = table.list_tables()["TableNames"]
        item = table.get_item(TableName=name, Key={"pk": {"S": "host"}, "sk": {"S": self.ec2.HOST}})["Item"]

        def earlier(found):
            return f'"{datetime.fromisoformat(found[1]) - minutes * MINUTE:%Y-%m-%dT%H:%M:%S.%fZ}"'

        item["data"]["S"] = re.sub(r'"(\d{4}-\d\d-\d\dT[\d:.]+Z)"', earlier, item["data"]["S"])
        table.put_item(TableName=name, Item=item)
        self.ec2.launched -= minutes * MINUTE
        self.publish_idleness()


@contextmanager
def emulated_account(folder):
    port = free_port()
    with LoopbackEc2() as ec2, LoopbackSsm(port) as ssm, LoopbackHost(port) as host, SlackStandIn() as slack:
        host.metadata["dynamic/instance-identity/document"] = json.dumps(
            {"accountId": "0" * 12, "region": "us-east-1", "instanceId": ec2.HOST}
        )
        variables = {key: value for key, value in os.environ.items() if not key.lower().endswith("_proxy")} | {
            **dict.fromkeys(("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"), f"http://127.0.0.1:{port}"),
            **dict.fromkeys(("AWS_ENDPOINT_URL_EC2", "AWS_ENDPOINT_URL_PRICING"), ec2.url),
            **dict.fromkeys(("AWS_ENDPOINT_URL_SAGEMAKER", "AWS_ENDPOINT_URL_APPLICATION_AUTO_SCALING"), ec2.url),
            **dict.fromkeys(("AWS_REGION", "AWS_DEFAULT_REGION"), "us-east-1"),
            "AWS_ENDPOINT_URL_SSM": ssm.url,
            "CDK_DOCKER": "false",
            "CDK_HOME": str(folder),
            "UV_OFFLINE": "1",
            "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
        }
        with emulator(folder, port, variables):
            yield EmulatedAccount(folder=folder, variables=variables, ec2=ec2, ssm=ssm, host_url=host.url, slack=slack)

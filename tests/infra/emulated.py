"""The real CDK command line against ministack on loopback, which runs the deployed bundle."""

import os
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import boto3
from botocore.config import Config

from gpu_warden.core.units import MINUTE
from gpu_warden.simulator.slack import SlackStandIn
from tests.infra.conftest import ROOT
from tests.infra.local_bundle import LOCAL
from tests.infra.loopback_ec2 import LoopbackEc2
from tests.programs import BIN, emulator, free_port, until


@dataclass
class EmulatedAccount:
    folder: Path
    variables: dict
    ec2: LoopbackEc2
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
        self.cdk("synth", "--quiet", "--output", self.folder / name, *(f"--context={one}" for one in context), **more)
        return self.folder / name

    def deploy(self, app):
        self.cdk("deploy", "--app", app, "--require-approval", "never")

    def client(self, service):
        where = {"region_name": "us-east-1", "endpoint_url": self.variables["AWS_ENDPOINT_URL"]}
        return boto3.client(service, config=Config(proxies={}), **where)

    def sweep(self):
        functions = self.client("lambda").list_functions()["Functions"]
        (sweep,) = (one["FunctionName"] for one in functions if ".sweep." in one["Handler"])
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

    def wait_for_the_deadline(self):
        """Of a two-minute warning, which may end a minute early."""
        until(lambda: datetime.now(UTC) > self.messages()[0].at + 1.05 * MINUTE, seconds=90)


@contextmanager
def emulated_account(folder):
    port = free_port()
    with LoopbackEc2() as ec2, SlackStandIn() as slack:
        variables = {key: value for key, value in os.environ.items() if not key.lower().endswith("_proxy")} | {
            **dict.fromkeys(("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"), f"http://127.0.0.1:{port}"),
            **dict.fromkeys(("AWS_ENDPOINT_URL_EC2", "AWS_ENDPOINT_URL_PRICING"), ec2.url),
            **dict.fromkeys(("AWS_ENDPOINT_URL_SAGEMAKER", "AWS_ENDPOINT_URL_APPLICATION_AUTO_SCALING"), ec2.url),
            **dict.fromkeys(("AWS_REGION", "AWS_DEFAULT_REGION"), "us-east-1"),
            "CDK_DOCKER": "false",
            "CDK_HOME": str(folder),
            "UV_OFFLINE": "1",
            "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
        }
        with emulator(folder, port, variables):
            yield EmulatedAccount(folder=folder, variables=variables, ec2=ec2, slack=slack)

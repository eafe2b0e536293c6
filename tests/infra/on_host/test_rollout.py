"""The steps that come before the agent is installed."""

import json
from pathlib import Path

import pytest

import gpu_warden_cdk
from gpu_warden.aws.names import AGENT_CONFIG
from tests.infra.on_host.machine import script_of

HOME = "opt/aws/amazon-cloudwatch-agent"
OURS = json.loads(Path(gpu_warden_cdk.__file__).with_name("agent-config.json").read_text())
BY_HOST = {"append_dimensions": {"InstanceId": "${aws:InstanceId}"}}
MEMORY = {"metrics_collected": {"mem": {"measurement": ["used_percent"]}}}


def gpu(*measured):
    return {"metrics_collected": {"nvidia_gpu": {"measurement": measured}}}


@pytest.fixture
def roll_out(plain, machine):
    (document,) = plain.of_type("SSM::Document", "Hosts")

    def roll_out(files, *, is_running=True, version="1.300061.0"):
        for name, content in files.items():
            text = content if isinstance(content, str) else json.dumps(content)
            machine.write(f"{HOME}/etc/amazon-cloudwatch-agent.d/{name}", text)
        machine.write(f"{HOME}/bin/CWAGENT_VERSION", version)
        machine.write("proc/7/cmdline", f"/{HOME}/bin/amazon-cloudwatch-agent\0" if is_running else "")
        for step in document["Content"]["mainSteps"][1:3]:
            if (done := machine.shell(script_of(step))).returncode:
                return "left alone" if step["inputs"]["onFailure"] == "successAndExit" else done.stderr
        return "installed"

    return roll_out


@pytest.mark.parametrize(
    ("theirs", "outcome"),
    [
        ({"logs": {"logs_collected": {}}}, "installed"),
        ({"metrics": MEMORY}, "installed"),
        ({"metrics": gpu("utilization_gpu") | BY_HOST}, "left alone"),
        ({"metrics": gpu({"name": "utilization_gpu"}) | BY_HOST}, "left alone"),
        ({"metrics": gpu("temperature_gpu") | BY_HOST}, "nvidia_gpu section of its own"),
        ({"metrics": gpu("utilization_gpu") | BY_HOST | {"namespace": "Lab"}}, "namespace Lab"),
        ({"metrics": MEMORY | BY_HOST}, "aggregation_dimensions would change"),
        ("{ broken", "could not be read"),
    ],
)
def test_a_configuration_of_its_own_is_never_changed(roll_out, theirs, outcome):
    assert outcome in roll_out({"file_theirs.json": theirs})


def test_a_host_without_the_agent_gets_it(roll_out):
    assert roll_out({}, is_running=False) == "installed"


def test_an_agent_that_somebody_turned_off_is_not_started(roll_out):
    assert "is not running" in roll_out({"file_theirs.json": {"logs": {}}}, is_running=False)


def test_ours_is_installed_again_only_if_it_is_old_or_has_stopped(roll_out):
    ours = {f"ssm_{AGENT_CONFIG}": OURS}
    assert roll_out(ours) == "left alone"
    assert roll_out(ours, version="1.300002.0") == roll_out(ours, is_running=False) == "installed"

import json
import tomllib
from pathlib import Path

import pytest

from gpu_warden import __version__
from gpu_warden.aws.names import PARAMETER
from gpu_warden.aws.parameters import parameters_for
from gpu_warden.simulator.account import TABLE


@pytest.fixture
def publish(aws, monkeypatch):
    monkeypatch.delenv("GPU_WARDEN_TABLE")
    return lambda value: aws.session.client("ssm").put_parameter(Name=PARAMETER, Value=value, Type="String")


def test_the_command_prints_its_version(cli):
    assert cli("--version").out == f"{__version__}\n"


def test_the_changelog_begins_with_this_version_and_the_package_takes_it_from_the_code():
    root = Path(__file__).parents[2]
    headings = [line for line in (root / "CHANGELOG.md").read_text().splitlines() if line.startswith("## ")]
    assert headings[0] == f"## {__version__}"
    assert tomllib.loads((root / "pyproject.toml").read_text())["project"]["dynamic"] == ["version"]


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        (parameters_for(TABLE, {})[PARAMETER], __version__),
        (json.dumps({"table": TABLE, "release": "9.8.7", "settings": {}}), "9.8.7"),
        (json.dumps({"table": TABLE, "version": 2, "settings": {}}), "unknown"),
    ],
)
def test_doctor_shows_its_own_version_and_the_stacks(publish, cli, value, shown):
    publish(value)
    assert f"This command's is {__version__}, and the stack's is {shown}." in cli("doctor").out


def test_a_stack_whose_settings_cannot_be_read_is_refused_with_both_versions(publish, cli):
    publish(json.dumps({"table": TABLE, "release": "9.8.7", "settings": {"from_the_future": 1}}))
    assert cli("status").refused(f"version is {__version__}, and the stack's is 9.8.7")


def test_a_stack_with_a_part_of_its_settings_missing_is_not_taken_for_no_stack(publish, cli):
    publish(json.dumps({"table": TABLE, "settings": {"in_parts": 1}}))
    assert cli("status").refused("ParameterNotFound")

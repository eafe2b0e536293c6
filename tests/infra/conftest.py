import importlib.util
import json
from pathlib import Path

import pytest
from aws_cdk import App

from tests.company import SETTINGS

ROOT = Path(__file__).parents[2]
EVERYTHING = """
timezone = "Europe/Berlin"
digest = { hour = 8, cost_explorer = true, monthly_budget = 9000 }
slack = { app = true }
metrics = { namespace = "Lab" }
host_check = { save_bucket = "saved", save_skip = [".cache", "*.tmp x"] }
cluster = [
  { name = "research", prometheus = "ws-12345678-abcd", subnets = "subnet-0a1b2c3d", security_groups = "sg-0a1b2c3d" },
  { name = "serving" },
]
[stack]
alarm_email = "platform@example.com"
kms_keys = ["arn:aws:kms:us-east-1:111122223333:key/1234abcd"]
"""


class Template(dict):
    def of_type(self, kind, name=""):
        found = self["Resources"].items()
        return [
            resource.get("Properties", {})
            for key, resource in found
            if resource["Type"] == f"AWS::{kind}" and key.startswith(f"Warden{name}")
        ]

    def statements(self, handler):
        """The CDK moves what may not fit in a role's inline policy into managed ones."""
        (policy,) = self.of_type("IAM::Policy", f"{handler.title()}Role")
        overflow = self.of_type("IAM::ManagedPolicy", f"{handler.title()}RoleOverflow")
        return [statement for part in (policy, *overflow) for statement in part["PolicyDocument"]["Statement"]]


def listed(value):
    return value if isinstance(value, list) else [value]


def stacks_for(folder, settings):
    """Through the real app, but with no bundle."""
    spec = importlib.util.spec_from_file_location("app", ROOT / "infra/app.py")
    spec.loader.exec_module(app := importlib.util.module_from_spec(spec))
    (folder / "gpu-warden.toml").write_text(settings, encoding="utf-8-sig")
    context = json.loads((ROOT / "cdk.json").read_text())["context"]
    context |= {"gpu-warden:settings": str(folder / "gpu-warden.toml"), "aws:cdk:bundling-stacks": []}
    return app.add_stacks(App(context=context, outdir=str(folder / "cdk.out")))


def synthesized(folder, settings):
    (stack,) = stacks_for(folder, settings)
    return Template(stack.node.root.synth().stacks[0].template)


@pytest.fixture(scope="session")
def plain(tmp_path_factory):
    return synthesized(tmp_path_factory.mktemp("plain"), (ROOT / "gpu-warden.toml").read_text())


@pytest.fixture(scope="session")
def full(tmp_path_factory):
    return synthesized(tmp_path_factory.mktemp("full"), EVERYTHING)


@pytest.fixture(scope="session")
def with_hub(tmp_path_factory):
    """Templates by target. The first is the hub's."""
    stacks = stacks_for(tmp_path_factory.mktemp("hub"), SETTINGS)
    assembly = stacks[0].node.root.synth()
    templates = (Template(assembly.get_stack_artifact(stack.artifact_id).template) for stack in stacks)
    return dict(zip(("platform", "research", "product"), templates, strict=True))

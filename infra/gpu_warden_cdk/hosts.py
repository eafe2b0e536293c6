"""What GPU hosts need: policies for their roles and their owners, the agent's configuration, and its rollout."""

import json
import shlex
from pathlib import Path
from typing import Any

from aws_cdk import aws_iam as iam
from aws_cdk import aws_ssm as ssm
from constructs import Construct

from gpu_warden.aws.names import AGENT_CONFIG, ROLLOUT, ROLLOUT_GUARD
from gpu_warden.core.settings import Settings
from gpu_warden.core.tags import HOST_ROLES, ROLE

from .copies import Copies
from .host_scripts import shell_lines
from .permissions import forbid_changing_owners, granted, reach_own_hosts, report_from_host


class Hosts(Construct):
    def __init__(self, scope: Construct, settings: Settings, copies: Copies, table_arn: str) -> None:
        super().__init__(scope, "Hosts")
        config = json.loads(Path(__file__).with_name("agent-config.json").read_text(encoding="utf-8"))
        config["metrics"]["namespace"] = settings.metrics.namespace
        parameter = ssm.StringParameter(
            self, "AgentConfig", parameter_name=AGENT_CONFIG, string_value=json.dumps(config, indent=1)
        )
        # A new description would replace a policy, which IAM refuses while users' roles have it.
        self.policy = iam.ManagedPolicy(
            self,
            "Policy",
            description="Lets a GPU host publish its metrics and mark its own job finished",
            statements=granted([*report_from_host(settings.metrics.namespace), *copies.rights_of_hosts()], table_arn),
        )
        self.researcher_policy = iam.ManagedPolicy(
            self,
            "ResearcherPolicy",
            description="Lets a person start, and connect to, the GPU hosts that they own",
            statements=[*granted(reach_own_hosts(settings.stack.kms_keys), table_arn), forbid_changing_owners()],
        )
        if settings.rolls_out_agent:
            self._roll_out(config).node.add_dependency(parameter)

    def _roll_out(self, config: dict[str, Any]) -> ssm.CfnAssociation:
        # One document, since separate associations run in no set order.
        content = {
            "schemaVersion": "2.2",
            "description": "Publishes GPU metrics for gpu-warden",
            "mainSteps": _steps(config),
        }
        document = ssm.CfnDocument(
            self, "Rollout", document_type="Command", content=content, update_method="NewVersion"
        )
        return ssm.CfnAssociation(
            self,
            "Association",
            association_name=ROLLOUT,
            name=document.ref,
            targets=[ssm.CfnAssociation.TargetProperty(key=f"tag:{ROLE}", values=list(map(str, HOST_ROLES)))],
            schedule_expression="rate(1 day)",
        )


def _steps(config: dict[str, Any]) -> list[dict[str, Any]]:
    """The agent would refuse to start on a host without nvidia-smi. Appending leaves its other files alone."""
    configuration = {
        "action": "configure (append)",
        "mode": "ec2",
        "optionalConfigurationSource": "ssm",
        "optionalConfigurationLocation": AGENT_CONFIG,
        "optionalRestart": "yes",
    }
    # With a space between any two braces, which Systems Manager would take for a parameter.
    ours = ["--ours", shlex.quote(json.dumps(config, indent=0).replace("\n", " ")), "--name", AGENT_CONFIG]
    steps = [
        ("onlyNvidia", *_script(["test -x /usr/bin/nvidia-smi"], on_failure="successAndExit")),
        (ROLLOUT_GUARD, *_script(shell_lines("agent", ["is-harmless", *ours]), on_failure="exit")),
        ("onlyIfNeeded", *_script(shell_lines("agent", ["is-needed", *ours]), on_failure="successAndExit")),
        ("install", *_document("AWS-ConfigureAWSPackage", {"action": "Install", "name": "AmazonCloudWatchAgent"})),
        ("configure", *_document("AmazonCloudWatch-ManageAgent", configuration)),
    ]
    on_linux = {"StringEquals": ["platformType", "Linux"]}
    return [
        {"name": name, "action": action, "precondition": on_linux, "inputs": inputs} for name, action, inputs in steps
    ]


def _script(lines: list[str], *, on_failure: str) -> tuple[str, dict[str, Any]]:
    return "aws:runShellScript", {"runCommand": lines, "onFailure": on_failure}


def _document(name: str, parameters: dict[str, str]) -> tuple[str, dict[str, Any]]:
    inputs = {"documentType": "SSMDocument", "documentPath": name, "documentParameters": parameters}
    return "aws:runDocument", inputs | {"onFailure": "exit"}

"""What GPU hosts need: policies for their roles and their owners, the agent's configuration, and its rollout.

docs/permissions.md gives the reason for each right.
"""

import json
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from aws_cdk import Aws
from aws_cdk import aws_iam as iam
from aws_cdk import aws_ssm as ssm
from constructs import Construct

from gpu_warden.aws.access import PARTITION, REGION, TABLE, Rights, allow, arn, describe
from gpu_warden.aws.names import AGENT_CONFIG, PARAMETER, RESTORE_DOCUMENT, ROLLOUT, ROLLOUT_GUARD
from gpu_warden.core.settings import Settings
from gpu_warden.core.tags import FINISHED, HOST_ROLES, OWNER, ROLE
from gpu_warden.kinds.host.access import INSTANCES, also_needed_to_start, forget_next_type, note_next_type, set_type

from .copies import Copies
from .functions import granted
from .host_scripts import add_document, shell_lines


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
            statements=granted([*_report_from_host(settings.metrics.namespace), *copies.rights_of_hosts()], table_arn),
        )
        self.researcher_policy = iam.ManagedPolicy(
            self,
            "ResearcherPolicy",
            description="Lets a person start, and connect to, the GPU hosts that they own",
            statements=[*granted(_reach_own_hosts(settings.stack.kms_keys), table_arn), _forbid_changing_owners()],
        )
        if settings.rolls_out_agent:
            self._roll_out(config).node.add_dependency(parameter)

    def _roll_out(self, config: dict[str, Any]) -> ssm.CfnAssociation:
        # One document, since separate associations run in no set order.
        content = {"description": "Publishes GPU metrics for gpu-warden", "mainSteps": _steps(config)}
        document = add_document(self, "Rollout", content)
        return ssm.CfnAssociation(
            self,
            "Association",
            association_name=ROLLOUT,
            name=document.ref,
            targets=[ssm.CfnAssociation.TargetProperty(key=f"tag:{ROLE}", values=list(map(str, HOST_ROLES)))],
            schedule_expression="rate(1 day)",
        )


def _report_from_host(namespace: str) -> Rights:
    only_its_own_marker: dict[str, Any] = {
        "ForAllValues:StringEquals": {"aws:TagKeys": [FINISHED]},
        "Null": {"aws:TagKeys": "false"},
        "ArnEquals": {"ec2:SourceInstanceARN": arn("ec2", "instance/${ec2:InstanceID}")},
    }
    return [
        allow("cloudwatch", "PutMetricData", StringEquals={"cloudwatch:namespace": namespace}),
        allow("ssm", "GetParameter", arn("ssm", f"parameter/{AGENT_CONFIG}")),
        allow("ec2", "CreateTags", INSTANCES, **only_its_own_marker),
    ]


def _reach_own_hosts(kms_keys: Sequence[str]) -> Rights:
    """A person's `owner` principal tag must equal the host's owner. As everywhere, our own tag beats `owner`."""
    caller = "${aws:PrincipalTag/owner}"

    def as_owner(tag: str) -> list[dict[str, Any]]:
        opted_in = {f"{tag}/{ROLE}": [str(role) for role in HOST_ROLES]}
        return [
            {"StringEqualsIgnoreCase": {**opted_in, f"{tag}/{OWNER}": caller}},
            {"StringEqualsIgnoreCase": {**opted_in, f"{tag}/owner": caller}, "Null": {f"{tag}/{OWNER}": "true"}},
        ]

    owned_in_ssm = as_owner("ssm:resourceTag")
    only_named_documents: dict[str, Any] = {"BoolIfExists": {"ssm:SessionDocumentAccessCheck": "true"}}
    own_sessions = {"ssm:resourceTag/aws:ssmmessages:session-id": "${aws:userid}*"}
    owned = as_owner("aws:ResourceTag")
    return [
        describe("ec2", "Instances InstanceTypes InstanceTypeOfferings"),
        allow("pricing", "GetProducts"),
        *(allow("ec2", "StartInstances", INSTANCES, **condition) for condition in owned),
        *(right(condition) for condition in owned for right in (set_type, note_next_type, forget_next_type)),
        *also_needed_to_start(kms_keys),
        *(allow("ssm", "GetConnectionStatus SendCommand", INSTANCES, **condition) for condition in owned_in_ssm),
        *(allow("ssm", "StartSession", INSTANCES, **condition, **only_named_documents) for condition in owned_in_ssm),
        allow("ssm", "StartSession", f"arn:{PARTITION}:ssm:{REGION}::document/AWS-StartSSHSession"),
        allow("ssm", "TerminateSession ResumeSession", arn("ssm", "session/*"), StringLike=own_sessions),
        allow("ssmmessages", "OpenDataChannel"),
        *_wait_for_files(),
    ]


def _wait_for_files() -> Rights:
    """A command's output can be read only with its id, which nobody but its sender gets."""
    only_hosts: dict[str, Any] = {"ForAllValues:StringEquals": {"dynamodb:LeadingKeys": ["host"]}}
    return [
        allow("ssm", "GetParameter", arn("ssm", f"parameter{PARAMETER}*")),
        allow("dynamodb", "GetItem", TABLE, **only_hosts),
        allow("ssm", "SendCommand", arn("ssm", f"document/{RESTORE_DOCUMENT}")),
        allow("ssm", "GetCommandInvocation"),
    ]


def _forbid_changing_owners() -> iam.PolicyStatement:
    """Without this, any host could be made one's own. Naming an owner at launch stays possible."""
    return iam.PolicyStatement(
        effect=iam.Effect.DENY,
        actions=["ec2:CreateTags", "ec2:DeleteTags"],
        resources=[f"arn:{Aws.PARTITION}:ec2:{Aws.REGION}:{Aws.ACCOUNT_ID}:instance/*"],
        conditions={
            "ForAnyValue:StringEqualsIgnoreCase": {"aws:TagKeys": [OWNER, "owner"]},
            "Null": {"ec2:CreateAction": "true"},
        },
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

"""One Lambda function, with its own role and log group."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from aws_cdk import Aws, Duration, RemovalPolicy, Stack
from aws_cdk import aws_iam as iam
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_logs as logs
from aws_cdk import aws_sqs as sqs
from constructs import Construct

from gpu_warden.aws.access import ACCOUNT, PARTITION, REGION, TABLE, Rights, Statement, allow
from gpu_warden.store.settings_file import SettingsFile, calendars_as_json

from .bundle import Platform, built

USUAL_SECONDS = 240  # so that a run ends before the next begins
DIGEST_SECONDS = 780  # for weeks of history and readings of a large fleet
EVENT_AGE = Duration.minutes(5)  # by then a sweep has seen whatever the event was about
_PSEUDO_PARAMETERS = {PARTITION: Aws.PARTITION, REGION: Aws.REGION, ACCOUNT: Aws.ACCOUNT_ID}


@dataclass(frozen=True)
class Shared:
    code: lambda_.Code
    platform: Platform
    environment: Mapping[str, str]
    dead_letters: sqs.Queue
    log_days: int
    table_arn: str


def code_for(scope: Construct, file: SettingsFile, platform: Platform) -> lambda_.Code:
    # `cdk destroy` and `cdk ls` ask for no bundling, and upload nothing.
    if not Stack.of(scope).bundling_required:
        return lambda_.Code.from_asset(str(Path(__file__).parent))
    return lambda_.Code.from_asset(built(file.text, platform, calendars_as_json(file.calendars)).name)


class Handler(Construct):
    def __init__(
        self,
        scope: Construct,
        name: str,
        shared: Shared,
        rights: Rights,
        *,
        seconds: int = USUAL_SECONDS,
        queued: bool = True,
        function_name: str | None = None,
        role_name: str | None = None,
    ) -> None:
        """`queued` is false for a function whose caller waits for its answer."""
        super().__init__(scope, name.title())
        log_group = logs.CfnLogGroup(self, "Logs", retention_in_days=shared.log_days)
        log_group.apply_removal_policy(RemovalPolicy.DESTROY)
        self.log_group = log_group.ref
        self.role = iam.Role(self, "Role", role_name=role_name, assumed_by=iam.ServicePrincipal("lambda.amazonaws.com"))
        self._table_arn = shared.table_arn
        self.grant([allow("logs", "CreateLogStream PutLogEvents", log_group.attr_arn), *rights])
        on_arm = shared.platform.machine == "aarch64"
        self.function = lambda_.Function(
            self,
            "Function",
            function_name=function_name,
            description=f"gpu-warden: {name}",
            code=shared.code,
            handler=f"gpu_warden.handlers.{name}.handler",
            runtime=lambda_.Runtime(f"python{shared.platform.python}", lambda_.RuntimeFamily.PYTHON),
            architecture=lambda_.Architecture.ARM_64 if on_arm else lambda_.Architecture.X86_64,
            memory_size=1024,  # for the share of a CPU that comes with it
            timeout=Duration.seconds(seconds),
            role=self.role,
            log_group=logs.LogGroup.from_log_group_name(self, "Log", log_group.ref),
            environment=dict(shared.environment),
            dead_letter_queue=shared.dead_letters if queued else None,
            max_event_age=EVENT_AGE if queued else None,
            retry_attempts=1 if queued else None,
        )

    def grant(self, rights: Rights) -> None:
        for statement in granted(rights, self._table_arn):
            self.role.add_to_policy(statement)

    def may_invoke(self, other: "Handler", variable: str) -> None:
        """The environment variable gets the other function's name."""
        self.role.add_to_policy(invoking(other))
        self.function.add_environment(variable, other.function.function_name)


def invoking(*handlers: Handler) -> iam.PolicyStatement:
    functions = [handler.function.function_arn for handler in handlers]
    return iam.PolicyStatement(actions=["lambda:InvokeFunction"], resources=functions)


def granted(rights: Rights, table_arn: str) -> list[iam.PolicyStatement]:
    """Turns rights, such as those in each kind's access.py, into the CDK's statements."""
    statements = (right for right in rights if isinstance(right, Statement))
    text = json.dumps([(right.actions, right.resources, right.conditions) for right in statements])
    for placeholder, value in {**_PSEUDO_PARAMETERS, TABLE: table_arn}.items():
        text = text.replace(placeholder, value)
    return [
        iam.PolicyStatement(actions=actions, resources=resources, conditions=conditions or None)
        for actions, resources, conditions in json.loads(text)
    ]

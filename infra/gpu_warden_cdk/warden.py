"""The construct that puts the parts together."""

from pathlib import Path

from aws_cdk import CfnOutput, CustomResource, Duration, RemovalPolicy, Stack
from aws_cdk import aws_dynamodb as dynamodb
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_secretsmanager as secretsmanager
from aws_cdk import aws_sqs as sqs
from aws_cdk import aws_ssm as ssm
from constructs import Construct

from gpu_warden import __version__
from gpu_warden.aws.names import SECRET
from gpu_warden.aws.parameters import parameters_for
from gpu_warden.kinds import all_access
from gpu_warden.store.settings_file import SettingsFile

from .bundle import SETTINGS_NAME, Platform
from .functions import Handler, Shared, code_for
from .handlers import add_handlers
from .host_check import HostDocuments
from .hosts import Hosts
from .instance_types import check_instance_types
from .monitoring import Health, add_dashboard
from .triggers import Triggers


class GpuWarden(Construct):
    """gpu-warden for one account and region, which can hold only one.

    `settings_file` is the path of a gpu-warden.toml; without it every setting has its default.
    The attributes `table`, `slack_secret`, `health_topic`, `host_policy` and `researcher_policy` are yours to use.
    """

    def __init__(self, scope: Construct, id: str, *, settings_file: str | Path | None = None) -> None:
        super().__init__(scope, id)
        file = SettingsFile.read(settings_file)
        check_instance_types(file.settings)
        stack = Stack.of(self)
        settings = file.settings.for_target(stack.account, stack.region)
        self.table = self._table()
        copies = HostDocuments(self, file.settings.host_check).copies
        hosts = Hosts(self, settings, copies, self.table.table_arn)
        self.host_policy = hosts.policy
        self.researcher_policy = hosts.researcher_policy
        self.slack_secret = secretsmanager.Secret(
            self, "SlackSecret", secret_name=SECRET, description="Set it with `gpu-warden connect-slack`"
        )
        shared = self._shared(file)
        access = all_access(settings)
        handlers = add_handlers(self, shared, access, settings)
        clusters = sorted(cluster.name for cluster in settings.cluster)
        cleanup = CustomResource(
            self,
            "CleanUp",
            service_token=handlers["cleanup"].function.function_arn,
            properties={"Clusters": clusters},  # so that it hears of a change to them
        )
        cleanup.node.add_dependency(self.slack_secret)
        if "clusters" in handlers:  # so that its access entries are still there to wake workloads with
            cleanup.node.add_dependency(handlers["clusters"])
        # So that on deletion the triggers go first, and nothing remakes what the cleanup removes.
        triggers = Triggers(self, handlers, shared.dead_letters, access, settings)
        triggers.node.add_dependency(cleanup)
        health = Health(self, handlers=handlers, dead_letters=shared.dead_letters, email=settings.stack.alarm_email)
        self.health_topic = health.topic
        add_dashboard(self, handlers, health, settings)
        self._announce(file, handlers.get("slack"), copies.bucket_name)

    def _table(self) -> dynamodb.Table:
        return dynamodb.Table(
            self,
            "Table",
            partition_key=dynamodb.Attribute(name="pk", type=dynamodb.AttributeType.STRING),
            sort_key=dynamodb.Attribute(name="sk", type=dynamodb.AttributeType.STRING),
            billing_mode=dynamodb.BillingMode.PAY_PER_REQUEST,
            point_in_time_recovery_specification={"point_in_time_recovery_enabled": True},
            time_to_live_attribute="expires",
            removal_policy=RemovalPolicy.RETAIN_ON_UPDATE_OR_DELETE,
        )

    def _shared(self, file: SettingsFile) -> Shared:
        # An emulator runs the bundle on its own Python and processor, which this context value names: "3.12,x86_64".
        emulated = self.node.try_get_context("gpu-warden:platform")
        platform = Platform(*emulated.split(",")) if emulated else Platform()
        environment = {
            "GPU_WARDEN_TABLE": self.table.table_name,
            "GPU_WARDEN_SLACK_SECRET": SECRET,
            "GPU_WARDEN_CONFIG": SETTINGS_NAME,  # a function starts in its bundle's folder
        }
        dead_letters = sqs.Queue(self, "DeadLetters", enforce_ssl=True, retention_period=Duration.days(14))
        return Shared(
            code=code_for(self, file, platform),
            platform=platform,
            environment=environment,
            dead_letters=dead_letters,
            log_days=file.settings.stack.log_days,
            table_arn=self.table.table_arn,
        )

    def _announce(self, file: SettingsFile, slack: Handler | None, bucket_name: str) -> None:
        for number, (name, value) in enumerate(parameters_for(self.table.table_name, file.for_commands()).items()):
            ssm.StringParameter(self, f"Deployment{number or ''}", parameter_name=name, string_value=value)
        outputs = {
            "Version": __version__,
            "TableName": self.table.table_name,
            "CopiesBucket": bucket_name,
            "HealthTopicArn": self.health_topic.topic_arn,
            "HostPolicyArn": self.host_policy.managed_policy_arn,
            "ResearcherPolicyArn": self.researcher_policy.managed_policy_arn,
        }
        if slack:  # Slack cannot sign for IAM; the function checks Slack's own signature instead
            outputs["SlackUrl"] = slack.function.add_function_url(auth_type=lambda_.FunctionUrlAuthType.NONE).url
        for name, value in outputs.items():
            CfnOutput(self, name, value=value, key=f"GpuWarden{name}")

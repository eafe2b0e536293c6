"""What each role must be able to do, and what it must not. The resources need not exist."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from gpu_warden.aws.names import HOST_DOCUMENTS, SPOKE_ROLE
from gpu_warden.core.ec2 import Host
from gpu_warden.core.tags import FINISHED, ROLE, Role, value_of
from gpu_warden.engine.deployment import Deployment
from gpu_warden.kinds.endpoint.autoscaling import WAKE_ALARM
from gpu_warden.kinds.endpoint.rules.facts import WAKE
from gpu_warden.kinds.host.alarms import PREFIX as IDLE_ALARM
from gpu_warden.kinds.host.snapshots import SNAPSHOT_OF

Context = Mapping[str, str | list[str]]
_GLOBAL = {"aws:RequestedRegion": "us-east-1"}
FOLLOW_UP = "follow-up"  # the role with which EventBridge Scheduler invokes `react`


@dataclass(frozen=True)
class Right:
    what: str  # follows "It can"
    actions: str  # with spaces between them
    resource: str = "*"
    context: Context = field(default_factory=dict)
    is_wanted: bool = True


class Rights:
    def __init__(self, deployment: Deployment, functions: Mapping[str, str]) -> None:
        """`functions` has the ARN of each handler's function."""
        self._deployment = deployment
        self._settings = deployment.settings
        self._functions = functions
        self._partition = deployment.clients.session.get_partition_for_region(deployment.clients.region)
        self._host = self._arn("ec2", "instance/i-0123456789abcdef0")
        self._snapshot = f"arn:{self._partition}:ec2:{deployment.clients.region}::snapshot/snap-0123456789abcdef0"

    def by_role(self) -> dict[str, list[Right]]:
        basics = [*self._table_and_secret(), Right("read prices", "pricing:GetProducts", context=_GLOBAL)]
        no_stops = Right("stop a host", "ec2:StopInstances", self._host, _tagged(Role.DEV), is_wanted=False)
        return {
            "sweep": [*basics, *self._hosts(), *self._expiry()],
            "react": [*basics, *self._hosts(), self._follow_ups()],
            "endpoints": [*basics, *self._release(), *self._manage(), *self._notebooks(), no_stops],
            "jobs": [*basics, *self._jobs(), no_stops],
            "clusters": [*basics, *self._clusters(), no_stops],
            "digest": [*basics, *self._digest(), no_stops],
            "cleanup": [*basics, *self._release(), no_stops],
            "slack": [self._secret(), *self._invoke("hub" if "hub" in self._functions else "react"), no_stops],
            "hub": [*self._table_and_secret(), *self._spokes(), no_stops],
            FOLLOW_UP: [*self._invoke("react"), no_stops],
        }

    def of_host(self, host: Host) -> Iterator[Right]:
        """Its role is its owner's, and may rightly allow more."""
        yield Right(
            "publish GPU metrics",
            "cloudwatch:PutMetricData",
            context={"cloudwatch:namespace": self._settings.metrics.namespace},
        )
        if value_of(host.tags, ROLE) == Role.TRAINING:
            itself = self._arn("ec2", f"instance/{host.id}")
            context: Context = {"aws:TagKeys": [FINISHED], "ec2:SourceInstanceARN": itself, "ec2:InstanceID": host.id}
            yield Right("mark its own job finished", "ec2:CreateTags", itself, context)

    def _arn(self, service: str, resource: str) -> str:
        where = f"{self._deployment.clients.region}:{self._deployment.account_id}"
        return f"arn:{self._partition}:{service}:{where}:{resource}"

    def _secret(self) -> Right:
        secret = self._arn("secretsmanager", f"secret:{self._deployment.secret}-AbCdEf")
        return Right("read the Slack secret", "secretsmanager:GetSecretValue", secret)

    def _table_and_secret(self) -> Iterator[Right]:
        table = self._arn("dynamodb", f"table/{self._deployment.table.name}")
        yield Right("use the table", "dynamodb:GetItem dynamodb:Query dynamodb:PutItem dynamodb:DeleteItem", table)
        yield self._secret()

    def _invoke(self, handler: str) -> Iterator[Right]:
        if function := self._functions.get(handler):
            yield Right(f"invoke {handler}", "lambda:InvokeFunction", function)

    def _hosts(self) -> Iterator[Right]:
        host = self._host
        training = _tagged(Role.TRAINING)
        yield Right("read hosts and metrics", "ec2:DescribeInstances cloudwatch:GetMetricData cloudwatch:ListMetrics")
        yield Right("stop and start a dev host", "ec2:StopInstances ec2:StartInstances", host, _tagged(Role.DEV))
        yield Right("stop an untagged host", "ec2:StopInstances", host, is_wanted=False)
        yield Right("stop a watched host", "ec2:StopInstances", host, _tagged(Role.WATCH), is_wanted=False)
        yield Right("terminate a training host", "ec2:CreateSnapshots ec2:TerminateInstances", host, training)
        yield Right("terminate a dev host", "ec2:TerminateInstances", host, _tagged(Role.DEV), is_wanted=False)
        yield Right("snapshot a volume", "ec2:CreateSnapshots", self._arn("ec2", "volume/vol-0123456789abcdef0"))
        yield Right("tag a new snapshot", "ec2:CreateTags", self._snapshot, {"ec2:CreateAction": "CreateSnapshots"})
        yield Right("tag a host", "ec2:CreateTags", host, is_wanted=False)
        alarm = self._arn("cloudwatch", f"alarm:{IDLE_ALARM}example")
        yield Right("manage idle alarms", "cloudwatch:PutMetricAlarm cloudwatch:DeleteAlarms", alarm)
        if self._settings.host_check.enabled:
            for document in HOST_DOCUMENTS:
                yield Right(f"run {document}", "ssm:SendCommand", self._arn("ssm", f"document/{document}"))
            yield Right("ask a dev host", "ssm:SendCommand", host, {f"ssm:resourceTag/{ROLE}": Role.DEV})
            yield Right("send a command to an untagged host", "ssm:SendCommand", host, is_wanted=False)

    def _expiry(self) -> Iterator[Right]:
        ours = {f"aws:ResourceTag/{SNAPSHOT_OF}": "i-0123456789abcdef0"}
        yield Right("delete its own snapshots", "ec2:DeleteSnapshot", self._snapshot, ours)
        yield Right("delete other snapshots", "ec2:DeleteSnapshot", self._snapshot, is_wanted=False)

    def _follow_ups(self) -> Right:
        return Right("book a follow-up", "scheduler:CreateSchedule", self._arn("scheduler", "schedule/gpu-warden/one"))

    def _scaling(self, what: str, *operations: str) -> Right:
        actions = " ".join(f"application-autoscaling:{operation}" for operation in operations)
        target = self._arn("application-autoscaling", "scalable-target/example")
        return Right(what, actions, target, {"application-autoscaling:service-namespace": "sagemaker"})

    def _release(self) -> Iterator[Right]:
        yield Right("find endpoints", "sagemaker:ListEndpoints tag:GetResources")
        yield self._scaling("restore autoscaling", "RegisterScalableTarget", "DeleteScalingPolicy")
        endpoint = self._arn("sagemaker", "endpoint/example")
        yield Right("resize an endpoint", "sagemaker:UpdateEndpointWeightsAndCapacities", endpoint)
        yield Right("delete an endpoint", "sagemaker:DeleteEndpoint", endpoint, is_wanted=False)

    def _manage(self) -> Iterator[Right]:
        yield self._scaling("set autoscaling", "PutScalingPolicy", "PutScheduledAction")
        policy = self._arn("autoscaling", f"scalingPolicy:0a:resource/sagemaker/endpoint/example:policyName/{WAKE}")
        alarm = self._arn("cloudwatch", f"alarm:{WAKE_ALARM}example")
        yield Right("make a wake alarm", "cloudwatch:PutMetricAlarm", alarm, {"cloudwatch:AlarmActions": [policy]})

    def _notebooks(self) -> Iterator[Right]:
        notebook = self._arn("sagemaker", "notebook-instance/example")
        yield Right("stop a dev notebook", "sagemaker:StopNotebookInstance", notebook, _tagged(Role.DEV))
        yield Right("stop an untagged notebook", "sagemaker:StopNotebookInstance", notebook, is_wanted=False)

    def _jobs(self) -> Iterator[Right]:
        job = self._arn("sagemaker", "training-job/example")
        yield Right("find jobs", "sagemaker:Search batch:ListJobs")
        yield Right("stop a tagged training job", "sagemaker:StopTrainingJob", job, _tagged(Role.TRAINING))
        yield Right("stop an untagged training job", "sagemaker:StopTrainingJob", job, is_wanted=False)

    def _clusters(self) -> Iterator[Right]:
        for cluster in self._settings.cluster:
            yield Right(f"describe {cluster.name}", "eks:DescribeCluster", self._arn("eks", f"cluster/{cluster.name}"))

    def _digest(self) -> Iterator[Right]:
        yield Right("read usage", "ec2:DescribeInstances cloudwatch:GetMetricData sagemaker:Search")
        if self._settings.digest.cost_explorer:
            yield Right("read the bill", "ce:GetCostAndUsage", context=_GLOBAL)

    def _spokes(self) -> Iterator[Right]:
        """The simulator cannot read another account's trust policy, so only this account's stacks are tried."""
        for target in self._settings.stack.targets:
            if target.account == self._deployment.account_id:
                role = f"arn:{self._partition}:iam::{target.account}:role/{SPOKE_ROLE.format(region=target.region)}"
                yield Right(f"ask {target.label}", "sts:AssumeRole", role)


def _tagged(role: Role) -> Context:
    return {f"aws:ResourceTag/{ROLE}": role}

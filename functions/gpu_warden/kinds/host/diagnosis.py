"""For `doctor`: why a host cannot be judged, and how to get its metrics flowing."""

from collections.abc import Iterator

from gpu_warden.aws.account import Account
from gpu_warden.aws.names import AGENT_CONFIG
from gpu_warden.core.ec2 import Power
from gpu_warden.core.idleness import Unknown
from gpu_warden.core.verdict import Verdict

from .metrics import UTILIZATION
from .rules.decision import HostDecision
from .rules.observation import HostObservation


def diagnose(account: Account, decision: HostDecision) -> Iterator[tuple[str, str]]:
    observation = decision.observation
    if decision.host.power is not Power.RUNNING:
        return
    gpu = observation.recent_gpu and observation.gpu_quiet(observation.recent_gpu)
    if isinstance(gpu, Unknown):
        yield f"It cannot be judged: {gpu.cause}.", _metrics_fix(account, observation)
    elif decision.verdict is Verdict.UNKNOWN:
        yield decision.reason, "Wait: it is judged again once a whole window of readings has arrived."


def _metrics_fix(account: Account, observation: HostObservation) -> str:
    host = observation.host
    namespace = account.settings.metrics.namespace
    if observation.hardware and observation.hardware.maker != "NVIDIA":
        return "Only NVIDIA cards can be measured. Give it hours, and set dev.hours_without_gpu_metrics = true."
    spaces = {series.namespace for series in account.metrics.series({"InstanceId": host.id}, name=UTILIZATION)}
    if spaces and namespace not in spaces:
        return f'Its agent publishes elsewhere. Set metrics.namespace = "{min(spaces)}", and deploy.'
    if spaces:
        return (
            "On the host, check that `nvidia-smi` shows a utilisation for every card (with MIG it does not), "
            "then: sudo systemctl restart amazon-cloudwatch-agent"
        )
    role = "Attach the stack's GpuWardenHostPolicyArn output to the host's role."
    if account.settings.metrics.install_agent:
        return f"{role} The rollout also needs AmazonSSMManagedInstanceCore there; State Manager shows its result."
    return (
        f"{role} Then set metrics.install_agent = true and deploy, or install the CloudWatch agent and run: "
        f"sudo amazon-cloudwatch-agent-ctl -a append-config -m ec2 -s -c ssm:{AGENT_CONFIG}"
    )

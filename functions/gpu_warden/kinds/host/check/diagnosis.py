"""For `doctor`: why a host cannot be judged, or asked, and how to correct that."""

import shlex
from collections.abc import Iterator

from gpu_warden.aws.account import Account
from gpu_warden.aws.clients import FAILURES, Clients, flags_for
from gpu_warden.aws.host_metrics import UTILIZATION
from gpu_warden.aws.names import AGENT_CONFIG, ROLLOUT, ROLLOUT_GUARD
from gpu_warden.core.facts.ec2 import Power
from gpu_warden.core.finding import Finding
from gpu_warden.core.stopping.idleness import Unknown
from gpu_warden.core.tags import FALLBACK_TYPES, HOST_ROLES, LOCAL_DISK, LocalData, Role
from gpu_warden.core.verdict import Verdict
from gpu_warden.on_host.names import OLDEST_AGENT
from gpu_warden.on_host.system import printable

from ..disk.rules.local_data import UNKNOWN_DATA, has_local_disk
from ..idle.rules.blindness import BLIND, unreachable, why_unmeasurable
from ..idle.rules.mig import MIG, is_judged_by_memory
from ..model.decision import HostDecision
from ..model.observation import HostObservation
from ..resize.specs import HostSpecs
from .lazy import host_check
from .rules import SILENCE_FIX, SILENT

PLACEHOLDER = "${aws:InstanceId}"
_AGENT = "It also needs Linux, a running SSM Agent, and a way to reach Systems Manager."


def rollout_command(clients: Clients) -> str:
    """State Manager does not notice a new tag on a running host until its next daily run."""
    where = shlex.join(flags_for(clients))
    find = (
        f"aws ssm list-associations {where} --association-filter-list key=AssociationName,value={ROLLOUT} "
        "--query 'Associations[].AssociationId' --output text"
    )
    return f"aws ssm start-associations-once {where} --association-ids $({find})"


def diagnose(account: Account, decision: HostDecision) -> Iterator[Finding]:
    observation = decision.observation
    yield from _unfit_fallbacks(account, decision)
    if decision.host.power is not Power.RUNNING:
        return
    if observation.is_impaired:
        yield unreachable(observation)
        return
    yield from _why_unasked(account, decision)
    gpu = observation.gpu_quiet(observation.recent_gpu) if observation.recent_gpu else None
    if is_judged_by_memory(observation):
        reason = "Its GPUs report no utilisation, as under MIG. It is idle only while no process holds one."
        yield Finding(MIG, "is judged by its GPUs' memory", reason, is_note=True)
    elif isinstance(gpu, Unknown):
        reason = f"gpu-warden cannot tell whether it is idle: {gpu.cause}."
        yield Finding(BLIND, "cannot be judged", reason, _metrics_fix(account, observation))
    elif decision.verdict is Verdict.UNKNOWN and not decision.cause:  # with a cause, its metrics are not at fault
        advice = "Wait. It is checked again when it has metrics for its whole idle_after time."
        yield Finding(BLIND, "cannot be judged", decision.reason, advice)


def _unfit_fallbacks(account: Account, decision: HostDecision) -> Iterator[Finding]:
    """Nothing else would show them before a shortage."""
    specs = HostSpecs(account, decision.host)
    types = () if decision.host.power is Power.GONE else decision.policy.fallback_types
    if faults := dict.fromkeys(unfit.why for name in types if (unfit := specs.why_not(name))):
        yield Finding(
            "fallback", "has a fallback type that cannot be used", " ".join(faults), f"Correct {FALLBACK_TYPES}."
        )


def _why_unasked(account: Account, decision: HostDecision) -> Iterator[Finding]:
    host = decision.host
    presence = decision.state.presence
    unknown_data = [finding for finding in decision.findings if finding.code == UNKNOWN_DATA]
    can_be_asked = decision.policy.host_check and not host.is_windows
    if not can_be_asked:
        yield from unknown_data
    if not (can_be_asked and decision.policy.role in HOST_ROLES):
        return
    if problem := host_check(account).unreachable([host.id]).get(host.id):
        role = "Attach to its role" if host.instance_profile else "Give it an IAM role that has"
        fix = SILENCE_FIX if problem.is_managed else f"{role} the policy AmazonSSMManagedInstanceCore. {_AGENT}"
        found = f"It cannot be asked whether it is in use: {problem.why}."
        is_disposable = decision.policy.local_data is LocalData.ERASE
        if has_local_disk(decision) and not is_disposable:
            found += " So its local disk is unknown, and no stop can follow."
            fix += f" Or, if nothing on that disk matters, tag it {LOCAL_DISK} = erase."
        is_by_choice = not problem.is_managed and (is_disposable or decision.policy.role is Role.WATCH)
        reason, advice = (f"{found} {fix}", "") if is_by_choice else (found, fix)
        yield Finding(SILENT, "cannot be asked", reason, advice, is_note=is_by_choice)
    elif presence and presence.silent_since:
        yield Finding(SILENT, "cannot be asked", f"Its latest check failed: {presence.silence}.", SILENCE_FIX)
    else:
        yield from unknown_data


def _metrics_fix(account: Account, observation: HostObservation) -> str:
    host = observation.host
    namespace = account.settings.metrics.namespace
    if why := why_unmeasurable(observation):
        return why
    spaces = {series.namespace for series in account.metrics.series({"InstanceId": host.id}, name=UTILIZATION)}
    if spaces and namespace not in spaces:
        return f'Its agent publishes elsewhere. Set metrics.namespace = "{min(spaces)}", and deploy.'
    if spaces:
        return (
            "On the host, check that `nvidia-smi` shows a utilisation for every card, "
            "then: sudo systemctl restart amazon-cloudwatch-agent"
        )
    if conflict := _rollout_conflict(account, host.id):
        return f"{conflict} Add our nvidia_gpu section to its own configuration, as docs/deploying.md describes."
    install = _how_to_install(account)
    if account.metrics.series({"InstanceId": PLACEHOLDER}, name=UTILIZATION):
        return (
            f"A host publishes the text {PLACEHOLDER} as its id, as CloudWatch agents before {OLDEST_AGENT} do. "
            f"If this host runs the agent, upgrade it. If not: {install}"
        )
    return install


def _rollout_conflict(account: Account, host_id: str) -> str:
    from .run_command import RunCommand

    try:
        printed = account.service(RunCommand).failed_step(host_id, ROLLOUT_GUARD)
    except FAILURES:  # the usual advice still holds
        return ""
    return printable(printed.partition("\n")[0], longest=400)


def _how_to_install(account: Account) -> str:
    role = "Attach the stack's GpuWardenHostPolicyArn output to the host's role."
    agent = f"the CloudWatch agent ({OLDEST_AGENT} or newer)"
    if account.settings.rolls_out_agent:
        return (
            f"{role} The rollout of {agent} also needs AmazonSSMManagedInstanceCore there. "
            f"It runs once a day. To run it now: {rollout_command(account.clients)}"
        )
    return (
        f"{role} Then set metrics.install_agent = true and deploy, or install {agent} and run: "
        f"sudo amazon-cloudwatch-agent-ctl -a append-config -m ec2 -s -c ssm:{AGENT_CONFIG}"
    )

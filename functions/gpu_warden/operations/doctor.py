"""What `doctor` checks. Each failure comes with its fix."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from gpu_warden.aws.clients import FAILURES, describe, fails_every_call
from gpu_warden.aws.metrics import Query
from gpu_warden.aws.names import AGENT_CONFIG, NAMESPACE, SERVICE
from gpu_warden.core.decision import Outcome
from gpu_warden.core.ec2 import Power
from gpu_warden.core.formatting import spell_duration
from gpu_warden.core.idleness import Unknown, gpu_quiet
from gpu_warden.core.units import HOUR, MINUTE
from gpu_warden.engine.deployment import Warden
from gpu_warden.engine.run import Run, now
from gpu_warden.kinds.host.metrics import UTILIZATION
from gpu_warden.kinds.host.rules.decision import Decision
from gpu_warden.kinds.host.rules.observation import Sight
from gpu_warden.slack.blocks import report
from gpu_warden.slack.client import Slack
from gpu_warden.slack.undelivered import Undelivered
from gpu_warden.store.control import read_control
from gpu_warden.store.marks import INSTALLED, read_mark

from .overview import status

SWEEP_OVERDUE = 15 * MINUTE
_FAULTS = ("tag", "refused", "unchecked", "snapshot-failed", "start-failed", "no-gpu", "scheduler")
_LOGS = "Read the functions' logs: the stack's CloudWatch dashboard lists their latest errors."


@dataclass(frozen=True)
class Check:
    name: str
    found: str
    fix: str = ""  # empty if it passed


def check_up(run: Run, test_message: bool) -> Iterator[Check]:
    parts: dict[str, Callable[[], Iterator[Check]]] = {
        "stack": lambda: _stack(run.warden),
        "sweeps": lambda: _sweeps(run.warden),
        "Slack": lambda: _slack(run.warden, test_message),
        "resources": lambda: _resources(run),
    }
    for name, check in parts.items():
        try:
            yield from check()
        except FAILURES as error:
            if fails_every_call(error):
                raise
            yield _unreadable(name, describe(error))


def prove(slack: Slack, region: str) -> None:
    slack.post(report("gpu-warden is connected", {"": [f"Warnings and findings from {region} will appear here."]}))


def _unreadable(name: str, why: str) -> Check:
    return Check(name, f"It could not be checked. {why}", "Use credentials with the rights in docs/permissions.md.")


def _stack(warden: Warden) -> Iterator[Check]:
    control, dry = read_control(warden.table), " It is on a dry run, and changes nothing." * warden.settings.dry_run
    found = f"Its table is {warden.table.name}, in {warden.clients.region}.{dry}"
    yield (
        Check("stack", f"It was paused by {control.by}.", "gpu-warden resume")
        if control.paused
        else Check("stack", found)
    )


def _sweeps(warden: Warden) -> Iterator[Check]:
    queries = [Query(NAMESPACE, name, (("service", SERVICE),), "Sum") for name in ("Sweeps", "Failures")]
    readings = warden.metrics.read(queries, now() - HOUR, now() + MINUTE, MINUTE)
    sweeps, failures = (readings[query] for query in queries)
    if sweeps is None or failures is None:
        yield _unreadable("sweeps", "CloudWatch would not give the stack's metrics.")
    elif sweeps and now() - sweeps[-1].at <= SWEEP_OVERDUE:
        yield Check("sweeps", f"The last one finished {spell_duration(now() - sweeps[-1].at)} ago.")
    elif (installed := read_mark(warden.table, INSTALLED)) and now() - installed < SWEEP_OVERDUE:
        yield Check("sweeps", "The stack is new, and its first sweep is still to show.")
    else:
        yield Check("sweeps", "None has finished for 15 minutes.", f"Check that its schedule is enabled. {_LOGS}")
    if count := sum(point.value for point in failures or ()):
        yield Check("errors", f"The functions counted {count:.0f} failures in the last hour.", _LOGS)


def _slack(warden: Warden, test_message: bool) -> Iterator[Check]:
    if not warden.settings.slack.enabled:
        yield Check("Slack", "It is turned off, so warnings go only to the log.")
        return
    try:
        slack = warden.slack()
        if test_message:
            prove(slack, warden.clients.region)
    except Undelivered as why:
        yield Check("Slack", f"Nothing is stopped, because {why}.", "gpu-warden connect-slack")
        return
    refused = Query(NAMESPACE, "SlackUndelivered", (("service", SERVICE),), "Sum")
    if not test_message and warden.metrics.read([refused], now() - 10 * MINUTE, now() + MINUTE, MINUTE)[refused]:
        yield Check("Slack", "It refused a message in the last ten minutes.", "gpu-warden doctor --test-message")
    elif warden.settings.slack.app and not slack.credentials.signing_secret:
        yield Check("Slack", "There is no signing secret, so every click is refused.", "gpu-warden connect-slack")
    else:
        yield Check(
            "Slack", "It took a test message." if test_message else "Credentials are stored; --test-message tries them."
        )


def _resources(run: Run) -> Iterator[Check]:
    outcomes = status(run)
    for outcome in outcomes:
        name = " ".join(dict.fromkeys((outcome.subject.label, outcome.subject.id)))
        faults = [Check(name, found, fix) for found, fix in _faults(run.warden, outcome)]
        yield from faults or [Check(name, f"{outcome.verdict}.")]
    yield from (_unreadable("resources", problem) for problem in dict.fromkeys(run.problems))
    if not outcomes and not run.problems:
        yield Check("resources", "Nothing has opted in yet; `gpu-warden enroll ID` does that.")


def _faults(warden: Warden, outcome: Outcome[Any]) -> Iterator[tuple[str, str]]:
    for notice in outcome.findings:
        if notice.key.partition(":")[0] in _FAULTS:
            yield notice.reason, "Correct the tag as shown." if notice.key.startswith("tag") else notice.advice or _LOGS
    if not isinstance(outcome, Decision) or outcome.sight.host.power is not Power.RUNNING:
        return
    sight = outcome.sight
    gpu = sight.recent_gpu and gpu_quiet(sight.recent_gpu, sight.host.booted, sight.settings.idle, sight.now)
    if isinstance(gpu, Unknown):
        yield f"It cannot be judged: {gpu.cause}.", _metrics_fix(warden, sight)
    elif outcome.verdict == "unknown":
        yield outcome.reason, "Wait: it is judged again once a whole window of readings has arrived."


def _metrics_fix(warden: Warden, sight: Sight) -> str:
    host, namespace = sight.host, warden.settings.metrics.namespace
    if sight.hardware and sight.hardware.maker != "NVIDIA":
        return "Only NVIDIA cards can be measured. Give it hours, and set dev.hours_without_gpu_metrics = true."
    spaces = {series.namespace for series in warden.metrics.series({"InstanceId": host.id}, name=UTILIZATION)}
    if spaces and namespace not in spaces:
        return f'Its agent publishes elsewhere. Set metrics.namespace = "{min(spaces)}", and deploy.'
    if spaces:
        return (
            "On the host, check that `nvidia-smi` shows a utilisation for every card (with MIG it does not), "
            "then: sudo systemctl restart amazon-cloudwatch-agent"
        )
    role = "Attach the stack's GpuWardenHostPolicyArn output to the host's role."
    if warden.settings.metrics.install_agent:
        return f"{role} The rollout also needs AmazonSSMManagedInstanceCore there; State Manager shows its result."
    return (
        f"{role} Then set metrics.install_agent = true and deploy, or install the CloudWatch agent and run: "
        f"sudo amazon-cloudwatch-agent-ctl -a append-config -m ec2 -s -c ssm:{AGENT_CONFIG}"
    )

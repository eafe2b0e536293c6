"""What `doctor` checks. Each failure comes with its fix."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from gpu_warden import __version__
from gpu_warden.aws.clients import FAILURES, describe, fails_every_call
from gpu_warden.aws.metrics import Query
from gpu_warden.aws.names import NAMESPACE, SERVICE
from gpu_warden.chat.service import Undelivered
from gpu_warden.chat.slack.blocks import report
from gpu_warden.chat.slack.client import Slack
from gpu_warden.core.decision import Decision
from gpu_warden.core.formatting import format_duration
from gpu_warden.core.units import HOUR, MINUTE
from gpu_warden.engine.capabilities import Explaining
from gpu_warden.engine.deployment import Deployment
from gpu_warden.engine.reporter import LOGS, Check
from gpu_warden.engine.run import Run, now
from gpu_warden.kinds import all_reporters, kinds_with
from gpu_warden.store.checkpoints import INSTALLED, read_checkpoint
from gpu_warden.store.control import read_control

from .deep_checks import DEEP_CHECKS
from .overview import status

SWEEP_OVERDUE = 15 * MINUTE
_FAULTS = (
    "tag",
    "refused",
    "unchecked",
    "snapshot-failed",
    "start-failed",
    "save-failed",
    "not-back",
    "no-gpu",
    "no-volume",
    "empty-card",
    "scheduler",
)


def doctor(run: Run, test_message: bool, *, deep: bool = False) -> Iterator[Check]:
    parts: dict[str, Callable[[], Iterable[Check]]] = {
        "stack": lambda: _stack(run.deployment),
        "sweeps": lambda: _sweeps(run.deployment),
        "Slack": lambda: _slack(run.deployment, test_message),
        **{reporter.name: reporter.checks for reporter in all_reporters(run.deployment)},
        "resources": lambda: _resources(run),
    }
    if deep:
        parts |= {name: partial(check, run) for name, check in DEEP_CHECKS.items()}
    for name, check in parts.items():
        try:
            yield from check()
        except FAILURES as error:
            if fails_every_call(error):
                raise
            yield _unreadable(name, describe(error))


def send_test_message(slack: Slack, source: str) -> None:
    slack.post(report("gpu-warden is connected", {"": [f"Warnings and findings from {source} will appear here."]}))


def _unreadable(name: str, why: str) -> Check:
    fix = "If AWS refused, use credentials with the rights in docs/permissions.md. For the table: docs/architecture.md."
    return Check(name, f"It could not be checked. {why}", fix)


def _stack(deployment: Deployment) -> Iterator[Check]:
    control = read_control(deployment.table)
    dry = " It is on a dry run, and changes nothing." if deployment.settings.dry_run else ""
    found = f"Its table is {deployment.table.name}, in {deployment.clients.region}.{dry}"
    pauses = control.describe_pauses(now(), deployment.settings.timezone)
    for text in pauses:
        yield Check("stack", text, "gpu-warden resume")
    if not pauses:
        yield Check("stack", found, is_note=deployment.settings.dry_run)
    yield Check("version", f"This command's is {__version__}, and the stack's is {deployment.release or 'unknown'}.")


def _own_metric(name: str) -> Query:
    return Query(namespace=NAMESPACE, name=name, dimensions=(("service", SERVICE),), stat="Sum")


def _sweeps(deployment: Deployment) -> Iterator[Check]:
    queries = [_own_metric("Sweeps"), _own_metric("Failures")]
    readings = deployment.metrics.read(queries, now() - HOUR, now() + MINUTE, MINUTE)
    sweeps, failures = (readings[query] for query in queries)
    if sweeps is None or failures is None:
        yield _unreadable("sweeps", "CloudWatch would not give the stack's metrics.")
    elif sweeps and now() - sweeps[-1].at <= SWEEP_OVERDUE:
        yield Check("sweeps", f"The last one finished {format_duration(now() - sweeps[-1].at)} ago.")
    elif (installed := read_checkpoint(deployment.table, INSTALLED)) and now() - installed < SWEEP_OVERDUE:
        yield Check("sweeps", "The stack is new, and its first sweep has not run yet.")
    else:
        yield Check("sweeps", "None has finished for 15 minutes.", f"Check that its schedule is enabled. {LOGS}")
    if count := sum(point.value for point in failures or ()):
        yield Check("errors", f"The functions counted {count:.0f} failures in the last hour.", LOGS)


def _slack(deployment: Deployment, test_message: bool) -> Iterator[Check]:
    if not deployment.settings.slack.enabled:
        yield Check("Slack", "It is turned off, so warnings go only to the log.", is_note=True)
        return
    try:
        slack = deployment.slack()
        if test_message:
            send_test_message(slack, deployment.location)
        elif not slack.is_bot:
            slack.check_webhook()
    except Undelivered as why:
        yield Check("Slack", f"No warning can be sent, so nothing is stopped: {why}.", "gpu-warden connect-slack")
        return
    refused = _own_metric("SlackUndelivered")
    if not test_message and deployment.metrics.read([refused], now() - 10 * MINUTE, now() + MINUTE, MINUTE)[refused]:
        yield Check("Slack", "It refused a message in the last ten minutes.", "gpu-warden doctor --test-message")
    elif deployment.settings.slack.app and not (deployment.is_spoke or slack.credentials.signing_secret):
        yield Check("Slack", "There is no signing secret, so every click is refused.", "gpu-warden connect-slack")
    elif not slack.is_bot and (policy := next((one for one in deployment.settings.policy if one.channel), None)):
        found = f'A webhook cannot reach {policy.channel}, which the policy "{policy.name}" names.'
        yield Check("Slack", found, "Set up the app as docs/deploying.md describes, then: gpu-warden connect-slack")
    elif test_message:
        yield Check("Slack", "It accepted a test message.", is_note=True)
    else:
        yield Check("Slack", "Credentials are stored. To test them, add --test-message.")


def _resources(run: Run) -> Iterator[Check]:
    kinds = {kind.name: kind for kind in kinds_with(run.deployment, Explaining)}

    def is_only_reported(decision: Decision[Any]) -> bool:
        has_opted_in = decision.policy.role or decision.policy.problem
        return kinds[decision.resource.kind].is_always_shown and not has_opted_in

    decisions = [one for one in status(run) if not is_only_reported(one)]
    for decision in decisions:
        name = " ".join(dict.fromkeys((decision.resource.label, decision.resource.id)))
        faults = [
            Check(name, found, fix, is_note=not fix) for found, fix in _faults(kinds[decision.resource.kind], decision)
        ]
        yield from faults or [Check(name, f"{decision.summary}.")]
    yield from (_unreadable("resources", problem) for problem in dict.fromkeys(run.problems))
    if not decisions and not run.problems:
        yield Check("resources", "Nothing has opted in yet; `gpu-warden enroll ID` does that.", is_note=True)


def _faults(kind: Explaining, decision: Decision[Any]) -> Iterator[tuple[str, str]]:
    for notice in decision.findings:
        if notice.key.partition(":")[0] in _FAULTS:
            fix = kind.reword_tags("Correct the tag as shown.") if notice.key.startswith("tag") else notice.advice
            yield notice.reason, fix or LOGS
    yield from kind.diagnose(decision)

"""What `doctor` checks. Each result is a finding, headed by what was checked. One with advice has failed."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from gpu_warden import __version__
from gpu_warden.aws.clients import FAILURES, describe, fails_every_call
from gpu_warden.aws.metrics import Query
from gpu_warden.aws.names import NAMESPACE, SERVICE
from gpu_warden.chat.service import Undelivered
from gpu_warden.chat.slack.blocks import report
from gpu_warden.chat.slack.client import Slack
from gpu_warden.clock import now
from gpu_warden.core.decision import Decision
from gpu_warden.core.finding import UNREADABLE_TAG, Finding
from gpu_warden.core.units import HOUR, MINUTE, format_duration
from gpu_warden.engine.capabilities.mixins import Explaining
from gpu_warden.engine.capabilities.reporter import LOGS
from gpu_warden.engine.deployment import Deployment
from gpu_warden.engine.run import Run
from gpu_warden.kinds import all_reporters, kinds_with
from gpu_warden.operations.status.overview import status
from gpu_warden.store.checkpoints import INSTALLED, read_checkpoint
from gpu_warden.store.control import read_control

from .deep.metrics import check_metrics
from .deep.prices import check_bill, check_prices
from .deep.roles import check_roles
from .deep.search import check_search

SWEEP_OVERDUE = 15 * MINUTE
DEEP_CHECKS = {
    "IAM roles": check_roles,
    "prices": check_prices,
    "usage types on the bill": check_bill,
    "SageMaker Search": check_search,
    "metrics": check_metrics,
}
_FAULTS = (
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


def doctor(run: Run, test_message: bool, *, deep: bool = False) -> Iterator[Finding]:
    parts: dict[str, Callable[[], Iterable[Finding]]] = {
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


def _unreadable(name: str, why: str) -> Finding:
    fix = "If AWS refused, use credentials with the rights in docs/permissions.md. For the table: docs/architecture.md."
    return Finding("unchecked", name, f"It could not be checked. {why}", fix)


def _stack(deployment: Deployment) -> Iterator[Finding]:
    control = read_control(deployment.table)
    dry = " It is on a dry run, and changes nothing." if deployment.settings.dry_run else ""
    found = f"Its table is {deployment.table.name}, in {deployment.clients.region}.{dry}"
    pauses = control.describe_pauses(now(), deployment.settings.timezone)
    for text in pauses:
        yield Finding("stack", "stack", text, "gpu-warden resume")
    if not pauses:
        yield Finding("stack", "stack", found, is_note=deployment.settings.dry_run)
    release = deployment.release or "unknown"
    yield Finding("version", "version", f"This command's is {__version__}, and the stack's is {release}.")


def _own_metric(name: str) -> Query:
    return Query(namespace=NAMESPACE, name=name, dimensions=(("service", SERVICE),), stat="Sum")


def _sweeps(deployment: Deployment) -> Iterator[Finding]:
    result = partial(Finding, "sweeps", "sweeps")
    queries = [_own_metric("Sweeps"), _own_metric("Failures")]
    readings = deployment.metrics.read(queries, now() - HOUR, now() + MINUTE, MINUTE)
    sweeps, failures = (readings[query] for query in queries)
    if sweeps is None or failures is None:
        yield _unreadable("sweeps", "CloudWatch would not give the stack's metrics.")
    elif sweeps and now() - sweeps[-1].at <= SWEEP_OVERDUE:
        yield result(f"The last one finished {format_duration(now() - sweeps[-1].at)} ago.")
    elif (installed := read_checkpoint(deployment.table, INSTALLED)) and now() - installed < SWEEP_OVERDUE:
        yield result("The stack is new, and its first sweep has not run yet.")
    else:
        yield result("None has finished for 15 minutes.", f"Check that its schedule is enabled. {LOGS}")
    if count := sum(point.value for point in failures or ()):
        yield Finding("errors", "errors", f"The functions counted {count:.0f} failures in the last hour.", LOGS)


def _slack(deployment: Deployment, test_message: bool) -> Iterator[Finding]:
    result = partial(Finding, "slack", "Slack")
    if not deployment.settings.slack.enabled:
        yield result("It is turned off, so warnings go only to the log.", is_note=True)
        return
    try:
        slack = deployment.slack()
        if test_message:
            send_test_message(slack, deployment.location)
        elif not slack.is_bot:
            slack.check_webhook()
    except Undelivered as why:
        yield result(f"No warning can be sent, so nothing is stopped: {why}.", "gpu-warden connect-slack")
        return
    refused = _own_metric("SlackUndelivered")
    if not test_message and deployment.metrics.read([refused], now() - 10 * MINUTE, now() + MINUTE, MINUTE)[refused]:
        yield result("It refused a message in the last ten minutes.", "gpu-warden doctor --test-message")
    elif deployment.settings.slack.app and not (deployment.is_spoke or slack.credentials.signing_secret):
        yield result("There is no signing secret, so every click is refused.", "gpu-warden connect-slack")
    elif not slack.is_bot and (policy := next((named for named in deployment.settings.policy if named.channel), None)):
        found = f'A webhook cannot reach {policy.channel}, which the policy "{policy.name}" names.'
        yield result(found, "Set up the app as docs/deploying.md describes, then: gpu-warden connect-slack")
    elif test_message:
        yield result("It accepted a test message.", is_note=True)
    else:
        yield result("Credentials are stored. To test them, add --test-message.")


def _resources(run: Run) -> Iterator[Finding]:
    kinds = {kind.name: kind for kind in kinds_with(run.deployment, Explaining)}

    def is_only_reported(decision: Decision[Any]) -> bool:
        has_opted_in = decision.policy.role or decision.policy.problem
        return kinds[decision.resource.kind].is_always_shown and not has_opted_in

    decisions = [decision for decision in status(run) if not is_only_reported(decision)]
    for decision in decisions:
        name = " ".join(dict.fromkeys((decision.resource.label, decision.resource.id)))
        faults = [replace(fault, headline=name) for fault in _faults(kinds[decision.resource.kind], decision)]
        yield from faults or [Finding("resource", name, f"{decision.summary}.")]
    yield from (_unreadable("resources", problem) for problem in dict.fromkeys(run.problems))
    if not decisions and not run.problems:
        yield Finding("empty", "resources", "Nothing has opted in yet; `gpu-warden enroll ID` does that.", is_note=True)


def _faults(kind: Explaining, decision: Decision[Any]) -> Iterator[Finding]:
    for finding in decision.findings:
        if finding.code == UNREADABLE_TAG:
            yield replace(finding, advice=kind.how_to_correct)
        elif finding.code in _FAULTS:
            yield replace(finding, advice=finding.advice or LOGS)
    yield from kind.diagnose(decision)

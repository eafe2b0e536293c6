"""Carrying out curfews. Each stop is decided again on a fresh description, written down, and only then made."""

from collections.abc import Callable
from dataclasses import replace

from gpu_warden.aws.clients import FAILURES, describe, was_refused
from gpu_warden.core.record import Record
from gpu_warden.core.scheduled_stop import REFUSED, ScheduledStop, ScheduledStopState

from .claim import ClaimedRecord, close
from .notify import notify
from .run import Run

CurfewCase = ClaimedRecord[ScheduledStop]


def enforce_curfews(
    run: Run,
    cases: list[CurfewCase],
    look_again: Callable[[Record[ScheduledStopState]], ScheduledStop],
    stop: Callable[[str], None],
) -> None:
    due = sorted((case for case in cases if case.decision.stop), key=lambda case: -(case.decision.resource.hourly or 0))
    notify(run, cases, more_to_come=len(due))
    for case in due[: run.deployment.settings.max_actions_per_sweep]:
        if run.has_time() and not run.slack_is_down:
            with run.isolated(case.id):
                case.decision = look_again(case.record)
                if case.decision.stop:
                    _stop(case, stop)
    notify(run, cases)
    close(run, cases)


def _stop(case: CurfewCase, stop: Callable[[str], None]) -> None:
    case.decision = case.decision.with_state(stopped_at=case.decision.now, confirmed=False)
    case.claim()  # fails if a snooze has been stored since the decision
    try:
        stop(case.id)
    except FAILURES as error:
        decision = case.decision.with_state(stopped_at=None) if was_refused(error) else case.decision
        case.decision = decision.with_finding(REFUSED, "failed to stop", f"AWS refused to stop it: {describe(error)}")
    else:
        case.run.counts["Stops"] += 1
        case.decision = replace(case.decision.stopped(), kept_open=frozenset())
    case.claim()

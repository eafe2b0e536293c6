"""Carrying out curfews. Each stop is decided again on a fresh description, written down, and only then made."""

from collections.abc import Callable
from dataclasses import replace

from gpu_warden.aws.clients import FAILURES, describe, was_refused
from gpu_warden.core.record import Record
from gpu_warden.core.scheduled_stop import REFUSED, Curfew, CurfewState

from .claim import Case, close
from .notify import tell
from .run import Run

CurfewCase = Case[Curfew]


def enforce_curfews(
    run: Run, cases: list[CurfewCase], look_again: Callable[[Record[CurfewState]], Curfew], stop: Callable[[str], None]
) -> None:
    due = sorted((case for case in cases if case.outcome.stop), key=lambda case: -(case.outcome.subject.hourly or 0))
    tell(run, cases, more_to_come=len(due))
    for case in due[: run.warden.settings.max_actions_per_sweep]:
        if run.has_time() and not run.slack_is_down:
            with run.isolated(case.id):
                case.outcome = look_again(case.record)
                if case.outcome.stop:
                    _stop(case, stop)
    tell(run, cases)
    close(run, cases)


def _stop(case: CurfewCase, stop: Callable[[str], None]) -> None:
    case.outcome = case.outcome.changed(stopped_at=case.outcome.now, confirmed=False)
    case.claim()  # fails if a snooze has been stored since the decision
    try:
        stop(case.id)
    except FAILURES as error:
        curfew = case.outcome.changed(stopped_at=None) if was_refused(error) else case.outcome
        case.outcome = curfew.finding(REFUSED, "failed to stop", f"AWS refused to stop it: {describe(error)}")
    else:
        case.run.counts["Stops"] += 1
        case.outcome = replace(case.outcome.stopped(), carried=frozenset())
    case.claim()

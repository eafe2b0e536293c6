"""Putting the copies of a local disk back, after any start.

That undoes our own stop, so it goes ahead during a snooze, a pause or a dry run.
"""

from dataclasses import replace
from datetime import datetime

from gpu_warden.core.decision import Action
from gpu_warden.core.facts.ec2 import Host, Power
from gpu_warden.core.money.own_cost import monthly_storage_cost, pause_after_paying
from gpu_warden.core.observation import require
from gpu_warden.core.tags import ROLE, Role
from gpu_warden.core.units import DAY, HOUR, MINUTE, dollars
from gpu_warden.core.verdict import Verdict
from gpu_warden.on_host.names import BY_HAND, Failure, Fault

from ...model.decision import HostDecision, Readiness
from ...model.observation import Need
from ...model.state import PutBack, SavedCopy
from .copies import without_lost_copies
from .put_back_result import AGENT_STARTS_WITHIN, files_in

NOT_BACK = "not-back"
PAUSES = (5 * MINUTE, 10 * MINUTE, 20 * MINUTE, 40 * MINUTE, HOUR, HOUR, HOUR, HOUR, DAY)  # after each failed try
ADVICE: dict[str, str] = {
    Fault.NOT_MOUNTED: "Format the local disk if it is blank, and mount it there.",
    Fault.NOT_OPTED_IN: "They come back once it has one of those tags.",
}


def put_back_first(decision: HostDecision) -> HostDecision | None:
    """For a running host. None unless a try is due or under way, and then nothing else is."""
    if not _missing(decision):
        return None
    files = files_in(_missing(decision))
    latest = _latest_try(decision)
    if latest and not latest.ended:
        reason = f"{files} are being put back, since {decision.when(latest.began)}."
        return _restoring(decision, reason)
    copy = decision.state.local_copy
    is_being_stopped = decision.state.warned or (copy and not copy.ended)
    if _why_never(decision) or (latest and (is_being_stopped or decision.now < _next_try(decision, latest))):
        return None
    if not require(decision.observation.is_reachable, Need.IS_REACHABLE):
        return None
    return replace(_restoring(decision, f"{files} are put back."), action=Action.PUT_BACK)


def report_missing_files(decision: HostDecision) -> HostDecision:
    """For any host. The finding stays open while it is stopped, so that it is not sent again each morning."""
    if not decision.state.waiting_copies or decision.host.power is Power.GONE:
        return decision
    if decision.host.power is not Power.RUNNING:
        return decision.keep_finding_open(NOT_BACK)
    if not _missing(decision):
        return decision
    decision = replace(decision, settled_until=None)
    if not (why := _why_missing(decision)):
        return decision.keep_finding_open(NOT_BACK)
    decision = without_lost_copies(decision)
    if not (missing := _missing(decision)):
        return decision
    reason = f"{files_in(missing)} are not back: {why.message}."
    monthly = dollars(monthly_storage_cost(sum(copy.size for copy in missing)))
    kept = f"No timer deletes the copy, which costs {monthly} a month: {missing[-1].address}"
    advice = f"{how_to_get_them(why.code)}\n{kept}"
    return decision.with_finding(NOT_BACK, "does not have its files back", reason, advice)


def how_to_get_them(code: str) -> str:
    return f"{ADVICE.get(code, '')} To fetch them yourself, install gpu-warden on the host and run: {BY_HAND}".lstrip()


def _missing(decision: HostDecision) -> tuple[SavedCopy, ...]:
    return decision.state.copies_to_put_back(decision.host.booted)


def _latest_try(decision: HostDecision) -> PutBack | None:
    latest = decision.state.put_back
    return latest if latest and latest.boot == decision.host.booted else None


def _next_try(decision: HostDecision, latest: PutBack) -> datetime:
    if not (latest.ended and latest.failure):
        return latest.began
    pause = PAUSES[min(max(1, latest.tries), len(PAUSES)) - 1]
    paid_for = pause_after_paying(latest.dollars if latest.tries > 1 else 0, decision.resource.hourly)
    return latest.ended + max(pause, min(paid_for, DAY)) - MINUTE


def _restoring(decision: HostDecision, reason: str) -> HostDecision:
    decision = decision.cancel_warning(reason).keep_all_findings_open().keep(Verdict.RESTORING, reason)
    return replace(decision, readiness=Readiness.NOT_DUE, remedy="Wait. A login shows how far it has come.")


def why_never_asked(host: Host, *, host_check: bool) -> Failure | None:
    """IAM goes by this tag alone, so another that is unreadable is no obstacle."""
    if host.tags.get(ROLE, "").lower() not in (Role.DEV, Role.TRAINING):
        return Failure(Fault.NOT_OPTED_IN, "gpu-warden runs commands only on hosts that are tagged dev or training")
    return None if host_check else Failure(Fault.OTHER, "the host check is turned off")


def _why_never(decision: HostDecision) -> Failure | None:
    return why_never_asked(decision.host, host_check=decision.policy.host_check)


def _why_missing(decision: HostDecision) -> Failure | None:
    """None if it is too early to tell."""
    latest = _latest_try(decision)
    if why := _why_never(decision):
        return why
    if latest and latest.failure:
        retry = max(decision.now, _next_try(decision, latest))
        return Failure(latest.failure_code, f"{latest.failure}. It is tried again, next at {decision.when(retry)}")
    is_late = decision.verdict is not Verdict.RESTORING and decision.now >= decision.host.booted + AGENT_STARTS_WITHIN
    if is_late and decision.observation.is_reachable is False:
        return Failure(Fault.OTHER, "Systems Manager cannot reach it. They are put back as soon as it can")
    return None


def intend_put_back(decision: HostDecision) -> HostDecision:
    latest = _latest_try(decision)
    tries = latest.tries + 1 if latest else 1
    return decision.with_state(put_back=PutBack(boot=decision.host.booted, tries=tries, began=decision.now))


def confirm_put_back(decision: HostDecision, command: str) -> HostDecision:
    assert decision.state.put_back
    return decision.with_state(put_back=replace(decision.state.put_back, command=command))

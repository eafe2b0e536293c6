"""Putting the copies of a local disk back, after any start.

That undoes our own stop, so it goes ahead during a snooze, a pause or a dry run.
"""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from gpu_warden.core.decision import Action
from gpu_warden.core.ec2 import Host, Power
from gpu_warden.core.history import Event
from gpu_warden.core.money.copies import transfer_cost
from gpu_warden.core.notice import Notice, Tone
from gpu_warden.core.observation import require
from gpu_warden.core.tags import ROLE, Role
from gpu_warden.core.units import DAY, HOUR, MINUTE
from gpu_warden.core.verdict import Verdict
from gpu_warden.on_host.sizes import format_bytes

from .answers import DoneCopy, RestoreResult
from .copies import without_lost_copies
from .decision import HostDecision, Readiness
from .observation import Need
from .saving import LONGEST_TRANSFER
from .state import PutBack, SavedCopy

NOT_BACK = "not-back"
AGENT_STARTS_WITHIN = 15 * MINUTE
PAUSES = (5 * MINUTE, 10 * MINUTE, 20 * MINUTE, 40 * MINUTE, HOUR, HOUR, HOUR, HOUR, DAY)  # after each failed try
BY_HAND = "To fetch them yourself, run on the host: sudo gpu-warden restore-local"


def put_back_first(decision: HostDecision) -> HostDecision | None:
    """For a running host. None unless a try is due or under way, and then nothing else is."""
    if not _missing(decision):
        return None
    files = _files_in(_missing(decision))
    latest = _latest_try(decision)
    if latest and not latest.ended:
        reason = f"{files} are being put back, since {decision.when(latest.began)}."
        return _restoring(decision, reason)
    copy = decision.state.local_copy
    is_being_stopped = decision.state.warned or (copy and not copy.ended)
    if _why_never(decision) or (latest and (is_being_stopped or decision.now < _next_try(latest))):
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
    reason = f"{_files_in(missing)} are not back: {why}."
    advice = f"No timer deletes the copy: {missing[-1].address}\n{BY_HAND}"
    return decision.with_finding(NOT_BACK, "does not have its files back", reason, advice)


def _missing(decision: HostDecision) -> tuple[SavedCopy, ...]:
    return decision.state.copies_to_put_back(decision.host.booted)


def _files_in(copies: Sequence[SavedCopy]) -> str:
    """The size is unknown for a host that release 0.1.0 terminated."""
    size = sum(copy.size for copy in copies)
    return "The files of its local disk" + (f" ({format_bytes(size)})" if size else "")


def _latest_try(decision: HostDecision) -> PutBack | None:
    latest = decision.state.put_back
    return latest if latest and latest.boot == decision.host.booted else None


def _next_try(latest: PutBack) -> datetime:
    if not (latest.ended and latest.failure):
        return latest.began
    return latest.ended + PAUSES[min(max(1, latest.tries), len(PAUSES)) - 1] - MINUTE


def _restoring(decision: HostDecision, reason: str) -> HostDecision:
    decision = decision.cancel_warning(reason).keep_all_findings_open().keep(Verdict.RESTORING, reason)
    return replace(decision, readiness=Readiness.NOT_DUE, remedy="Wait. A login shows how far it has come.")


def why_never_asked(host: Host, *, host_check: bool) -> str:
    """IAM goes by this tag alone, so another that is unreadable is no obstacle."""
    if host.tags.get(ROLE, "").lower() not in (Role.DEV, Role.TRAINING):
        return "gpu-warden runs commands only on hosts that are tagged dev or training"
    return "" if host_check else "the host check is turned off"


def _why_never(decision: HostDecision) -> str:
    return why_never_asked(decision.host, host_check=decision.policy.host_check)


def _why_missing(decision: HostDecision) -> str:
    """Empty if it is too early to tell."""
    latest = _latest_try(decision)
    if why := _why_never(decision):
        return why
    if latest and latest.failure:
        return f"{latest.failure}. It is tried again, next at {decision.when(max(decision.now, _next_try(latest)))}"
    is_late = decision.verdict is not Verdict.RESTORING and decision.now >= decision.host.booted + AGENT_STARTS_WITHIN
    return "Systems Manager cannot reach it. They are put back as soon as it can" if is_late else ""


def intend_put_back(decision: HostDecision) -> HostDecision:
    latest = _latest_try(decision)
    tries = latest.tries + 1 if latest else 1
    return decision.with_state(put_back=PutBack(boot=decision.host.booted, tries=tries, began=decision.now))


def confirm_put_back(decision: HostDecision, command: str) -> HostDecision:
    assert decision.state.put_back
    return decision.with_state(put_back=replace(decision.state.put_back, command=command))


def follow_put_back(decision: HostDecision) -> HostDecision:
    """What became of a try that was under way, whatever has become of the host."""
    latest = decision.state.put_back
    if not latest or latest.ended:
        return decision
    if not latest.command:  # the run died, or its call timed out. To send it again is harmless.
        return decision.with_state(put_back=replace(latest, ended=decision.now))
    result = require(decision.observation.restore_result, Need.RESTORE_RESULT)
    if not result.ended and decision.now > latest.began + LONGEST_TRANSFER + HOUR:
        result = RestoreResult(ended=decision.now, failure="the restore never ended")
    return end_put_back(decision, result) if result.ended else decision


def end_put_back(decision: HostDecision, result: RestoreResult) -> HostDecision:
    latest = decision.state.put_back
    assert latest
    if not result.has_run and decision.now < latest.boot + AGENT_STARTS_WITHIN:
        return decision.with_state(put_back=replace(latest, tries=latest.tries - 1, ended=decision.now))
    wanted = decision.state.copies_to_put_back(latest.boot)
    back = [copy for copy in wanted if result.has(copy.address)]
    copies = [replace(copy, done_at=decision.now) if copy in back else copy for copy in decision.state.copies]
    copies += _unknown_to_us(decision, result.done or ())
    failure = result.why_missing if len(back) < len(wanted) else ""
    decision = decision.with_state(copies=tuple(copies), put_back=replace(latest, ended=decision.now, failure=failure))
    size = sum(copy.size for copy in back)
    fetched = max(size, result.fetched_bytes)  # `start`, or a person, may have done it for us
    evidence = {"bytes": fetched, "dollars": transfer_cost(fetched, wanted[-1].route_price if wanted else 0)}
    if not back:
        reason = f"The files of its local disk could not be put back: {failure}."
        return decision.with_history(Event.COPY_FAILED, reason, evidence) if fetched else decision
    reason = f"{_files_in(back)} are back."
    decision = decision.with_history(Event.PUT_BACK, f"{reason} {result.kept_both}".strip(), evidence)
    if not size or len(back) < len(wanted):
        return decision
    kept_until = decision.when(decision.now + decision.policy.keep_saved)
    advice = f"{result.kept_both}\nThe copy is kept until {kept_until}.".strip()
    news = Notice(tone=Tone.NEWS, headline="has its files back", reason=reason, at=decision.now, advice=advice)
    return decision.with_news(news)


def _unknown_to_us(decision: HostDecision, done: tuple[DoneCopy, ...]) -> list[SavedCopy]:
    """Those of an earlier release or an earlier stack, which would otherwise be billed for ever."""
    known = {copy.address for copy in decision.state.copies}
    return [
        SavedCopy(address=one.address, size=one.size, made=decision.now, boot=one.at, done_at=min(one.at, decision.now))
        for one in done
        if one.address not in known
        and SavedCopy.is_address_of(decision.host.id, one.address)
        and decision.now < one.at + decision.policy.keep_saved
    ]

"""Putting the copies of a local disk back, after any start.

That undoes our own stop, so it goes ahead during a snooze, a pause or a dry run.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime

from gpu_warden.core.decision import Action
from gpu_warden.core.facts.ec2 import Host, Power
from gpu_warden.core.history import Event
from gpu_warden.core.money.own_cost import THROUGH_NAT, monthly_storage_cost, pause_after_paying, transfer_cost
from gpu_warden.core.observation import require
from gpu_warden.core.tags import LocalData
from gpu_warden.core.units import DAY, HOUR, MINUTE, dollars
from gpu_warden.core.verdict import Verdict
from gpu_warden.on_host.names import BY_HAND, Failure, Fault
from gpu_warden.on_host.sizes import format_bytes

from ...model.answers import DoneCopy, RestoreResult
from ...model.decision import HostDecision, Readiness
from ...model.observation import Need
from ...model.state import PutBack, SavedCopy
from .copies import without_lost_copies
from .saving import LONGEST_TRANSFER

NOT_BACK = "not-back"
PAUSES = (5 * MINUTE, 10 * MINUTE, 20 * MINUTE, 40 * MINUTE, HOUR, HOUR, HOUR, HOUR, DAY)  # after each failed try
ADVICE: dict[str, str] = {
    Fault.NOT_MOUNTED: "Format the local disk if it is blank, and mount it there.",
    Fault.NOT_OPTED_IN: "They come back once it has one of those tags.",
}
AGENT_STARTS_WITHIN = 15 * MINUTE


def put_back_first(decision: HostDecision) -> HostDecision | None:
    """Returns None unless a try on this running host is due or under way, and then nothing else is."""
    if not (missing := _missing(decision)):
        return None
    files = _files_in(missing)
    latest = _latest_try(decision)
    if latest and not latest.ended:
        return _restoring(decision, f"{files} are being put back, since {decision.when(latest.began)}.")
    copy = decision.state.local_copy
    is_being_stopped = decision.state.warned or (copy and not copy.ended)
    if _why_never(decision) or (latest and (is_being_stopped or decision.now < _next_try(decision, latest))):
        return None
    if not require(decision.observation.is_reachable, Need.IS_REACHABLE):
        return None
    return replace(_restoring(decision, f"{files} are put back."), action=Action.PUT_BACK)


def report_missing_files(decision: HostDecision) -> HostDecision:
    """The finding stays open while the host is stopped, so that it is not sent again each morning."""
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
    reason = f"{_files_in(missing)} are not back: {why.message}."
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
    decision = decision.keep_unwarned(Verdict.RESTORING, reason).keep_all_findings_open()
    return replace(decision, readiness=Readiness.NOT_DUE, remedy="Wait. A login shows how far it has come.")


def why_never_asked(host: Host, *, host_check: bool) -> Failure | None:
    """IAM goes by this tag alone, so another that is unreadable is no obstacle."""
    if not host.may_be_changed:
        return Failure(Fault.NOT_OPTED_IN, "gpu-warden runs commands only on hosts that are tagged dev or training")
    return None if host_check else Failure(Fault.OTHER, "the host check is turned off")


def _why_never(decision: HostDecision) -> Failure | None:
    return why_never_asked(decision.host, host_check=decision.policy.host_check)


def _why_missing(decision: HostDecision) -> Failure | None:
    """Returns None if it is too early to tell."""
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
    # A later copy has the files of these. If anything failed, it may be that one.
    covered = {copy.address for copy in result.done or () if copy.at < latest.boot} - set(result.given_up)
    done = [copy for copy in wanted if result.has(copy.address) and not (result.failure and copy.address in covered)]
    news = [copy for copy in done if copy.address not in covered]
    back = [copy for copy in news if copy.address not in result.given_up]
    fetched = max(sum(copy.size for copy in back), result.fetched_bytes)  # `start` or a person may have done it for us
    cost = transfer_cost(fetched, wanted[-1].route_price if wanted else 0)
    code, failure = (result.failure_code, result.why_missing) if len(done) < len(wanted) else ("", "")
    may_return = [copy for copy in back if _may_return_again(decision, copy)]
    ended = {copy: replace(copy, done_at=decision.now, on_disk_in=None) for copy in done}
    ended |= {copy: replace(ended[copy], on_disk_in=latest.boot) for copy in may_return}
    copies = (ended.get(copy, copy) for copy in decision.state.copies)
    decision = decision.with_state(
        copies=(*copies, *_unknown_to_us(decision, result.done or ())),
        put_back=replace(latest, ended=decision.now, failure=failure, failure_code=code, dollars=0 if done else cost),
    )
    evidence = {"bytes": fetched, "dollars": cost}
    if not news:
        reason = f"The files of its local disk could not be put back: {failure}."
        return decision.with_history(Event.COPY_FAILED, reason, evidence) if fetched and failure else decision
    reason = describe_return(news, result, decision.when)
    decision = decision.with_history(Event.PUT_BACK if back else Event.COPY_FAILED, reason, evidence)
    if failure or not any(copy.size for copy in news):
        return decision
    advice = f"The copy is kept until {decision.when(decision.now + decision.policy.keep_saved)}."
    if any(copy.has_been_back for copy in back):
        how_to_end = f"To end that, run on the host: {BY_HAND} {back[-1].address} --give-up"
        again = f"It comes back after such stops for now. {how_to_end}"
        advice += f" {again}" if may_return else " It does not come back again."
    if wanted[-1].route_price >= THROUGH_NAT and cost >= 1:
        advice += f" Fetching it through a NAT gateway cost {dollars(cost)}, which an S3 gateway endpoint would save."
    if not back:
        return decision.with_news("copy-given-up", "does without the copy of its disk", reason, advice)
    return decision.with_news("files-back", "has its files back", reason, advice)


def describe_return(copies: Sequence[SavedCopy], result: RestoreResult, when: Callable[[datetime], str]) -> str:
    """Says what became of copies that the host is done with."""
    back = [copy for copy in copies if copy.address not in result.given_up]
    dates = " and ".join(map(when, sorted({copy.made for copy in back})))
    was_erased = any(copy.on_disk_in for copy in back)
    sentences = (
        f"{_files_in(back)} are back, as copied at {dates}." if back else "",
        "Any later changes were erased by a stop that was not gpu-warden's." if was_erased else "",
        "Somebody gave a copy up, so its files are not back." if len(back) < len(copies) else "",
        result.kept_both,
    )
    return " ".join(filter(None, sentences))


def _files_in(copies: Sequence[SavedCopy]) -> str:
    """The size is unknown for a host that release 0.1.0 terminated."""
    size = sum(copy.size for copy in copies)
    return "The files of its local disk" + (f" ({format_bytes(size)})" if size else "")


def _may_return_again(decision: HostDecision, copy: SavedCopy) -> bool:
    """A copy returns after others' stops too, but an owner must not get the same old files for ever."""
    is_worn_out = copy.has_been_back and decision.now > copy.made + decision.policy.keep_saved
    return decision.policy.local_data is not LocalData.ERASE and not is_worn_out


def _unknown_to_us(decision: HostDecision, done: tuple[DoneCopy, ...]) -> list[SavedCopy]:
    """Finds the copies of an earlier release or stack, which would otherwise be billed for ever."""
    known = {copy.address for copy in decision.state.copies}
    return [
        SavedCopy(
            address=copy.address, size=copy.size, made=decision.now, boot=copy.at, done_at=min(copy.at, decision.now)
        )
        for copy in done
        if copy.address not in known
        and SavedCopy.is_address_of(decision.host.id, copy.address)
        and decision.now < copy.at + decision.policy.keep_saved
    ]

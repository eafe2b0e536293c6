"""Copying the local disk before a stop: whether that is worth its cost, and what became of the try."""

from dataclasses import replace
from datetime import timedelta

from gpu_warden.core.decision import Action
from gpu_warden.core.history import Event
from gpu_warden.core.money.own_cost import (
    CHEAPEST_GPU_HOUR,
    GIGABYTE,
    THROUGH_NAT,
    cost_of_a_copy,
    monthly_storage_cost,
    pause_after_paying,
    transfer_cost,
)
from gpu_warden.core.observation import require
from gpu_warden.core.tags import LOCAL_DISK
from gpu_warden.core.units import DAY, HOUR, dollars
from gpu_warden.core.verdict import Verdict
from gpu_warden.on_host.names import Failure, Fault
from gpu_warden.on_host.sizes import format_bytes

from ...model.answers import SaveResult
from ...model.decision import HostDecision
from ...model.observation import Need
from ...model.state import LocalCopy, Presence, SavedCopy, Upload

SAVE_FAILED = "save-failed"
SAVE_WAITS = "save-waits"
TOO_COSTLY = "save-costly"
LONGEST_TRANSFER = 12 * HOUR
VERIFIED_FOR = 2 * DAY  # after that, the host checks again that S3 has the copy
MOST_UPLOADS = 10
_OR_ERASE = f"Or, if nothing on it matters, tag the host {LOCAL_DISK} = erase."
_FEWER_FILES = "Move or delete files that you do not need, or mark their folder with a CACHEDIR.TAG."
_ROLE = "Its role needs the policy in the stack's output GpuWardenHostPolicyArn, and a way to reach S3."
ADVICE: dict[str, str] = {
    Fault.S3: _ROLE,
    Fault.NO_ROLE: _ROLE,
    Fault.METADATA: "Turn on its instance metadata service, and check that no firewall on the host blocks it.",
    Fault.FILES_CHANGED: "End the program that writes there, or have it write elsewhere.",
    Fault.TOO_MANY_FILES: _FEWER_FILES,
    Fault.UNREADABLE_DISK: "Check that its local disk is mounted whole, and that `dmesg` shows no errors from it.",
    Fault.OTHER: "A copy needs python3, GNU tar and openssl on the host.",
}


def held_until_saved(decision: HostDecision, presence: Presence) -> HostDecision | None:
    """The copy comes before the warning: it can take hours, and no stop could follow if it failed."""
    copy = decision.state.local_copy
    if copy and not copy.ended:
        return None
    if copy and decision.state.current_copy and decision.now < copy.began + VERIFIED_FOR:
        return None
    if not presence.local_fingerprint:
        return _failed(decision, _why_unlisted(presence))
    if copy and copy.ended and not decision.state.current_copy:
        changed = Failure(Fault.FILES_CHANGED, "its files changed after the copy")
        code, why = changed if copy.address else Failure(copy.failure_code, copy.failure)
        retry = copy.ended + _pause_after(copy, decision.resource.hourly)
        if why and decision.now < retry:
            return _failed(decision, Failure(code, f"{why}. The next try is at {decision.when(retry)}"))
    return _too_costly(decision, size=(presence.local_bytes or 0) - presence.local_cache_bytes) or _begin(decision)


def _too_costly(decision: HostDecision, size: int) -> HostDecision | None:
    route_price = require(decision.observation.route_price, Need.ROUTE_PRICE)
    if not (why := _over_the_limit(decision, size, route_price)):
        return None
    advice = f"{_FEWER_FILES} Your admin can allow larger copies with save_limit_gb."
    if route_price >= THROUGH_NAT and not decision.policy.save_limit_gb:
        advice += f" An S3 gateway endpoint for its subnet would save {dollars(transfer_cost(size, route_price))}."
    obstacle = f"its local disk holds {format_bytes(size)} without its caches, and {why}"
    return decision.report_only(obstacle, TOO_COSTLY, f"{advice}\n{_OR_ERASE}")


def _over_the_limit(decision: HostDecision, size: int, route_price: float) -> str:
    if limit := decision.policy.save_limit_gb:
        return f"save_limit_gb is {limit:g}" if size > limit * GIGABYTE else ""
    hardware = decision.observation.hardware
    hourly = decision.resource.hourly or CHEAPEST_GPU_HOUR * max(1, hardware.gpus if hardware else 1)
    day = hourly * (DAY / HOUR)
    piled_up = sum(copy.size for copy in decision.state.copies_to_put_back(decision.host.booted))
    cost = cost_of_a_copy(size, route_price=route_price, hourly=hourly) + monthly_storage_cost(piled_up)
    if cost <= day:
        return ""
    beside = f", beside {format_bytes(piled_up)} that is not back yet," if piled_up else ""
    why = f"copying that and keeping it for a month{beside} would cost about {dollars(cost)}"
    if not decision.resource.hourly:
        return f"{why}, while the host's own price is unknown"
    return f"{why}, which is more than a day of the host ({dollars(day)})"


def _why_unlisted(presence: Presence) -> Failure:
    if presence.local_unknown:
        return Failure(Fault.UNREADABLE_DISK, f"its files could not be listed ({presence.local_unknown})")
    return Failure(Fault.TOO_MANY_FILES, "it has too many files to compare them with a copy in time")


def _failed(decision: HostDecision, failure: Failure) -> HostDecision:
    advice = f"{ADVICE.get(failure.code, ADVICE[Fault.OTHER])}\n{_OR_ERASE}"
    return decision.report_only(f"its local disk could not be saved: {failure.message}", SAVE_FAILED, advice)


def _pause_after(copy: LocalCopy, hourly: float | None) -> timedelta:
    doubling = min(HOUR * 2.0 ** min(copy.tries - 1, 5), DAY)
    if copy.tries < 2:
        return doubling if copy.tries else timedelta(0)
    return max(doubling, pause_after_paying(copy.dollars, hourly))


def _begin(decision: HostDecision) -> HostDecision:
    if not decision.delay:
        why = "Its local disk is copied before its warning."
        return replace(decision.cancel_warning(why).stalled(Verdict.SAVING, why), action=Action.SAVE)
    why = f"The copy of its local disk waits, because {decision.delay}."
    return report_if_long_finished(decision.stalled(Verdict.FINISHING, why))


def report_if_long_finished(decision: HostDecision) -> HostDecision:
    if decision.now < (decision.due or decision.now) + HOUR:
        return decision
    return decision.with_finding(SAVE_WAITS, "has finished, but is left running", decision.reason).costing(SAVE_WAITS)


def intend_save(decision: HostDecision) -> HostDecision:
    last = decision.state.local_copy
    uploads = (*(last.uploads if last else ()), Upload(began=decision.now))
    copy = LocalCopy(
        boot=decision.host.booted,
        uploads=uploads[-MOST_UPLOADS:],
        tries=last.tries + 1 if last else 1,
        route_price=decision.observation.route_price or 0,
    )
    return decision.with_state(local_copy=copy)


def confirm_save(decision: HostDecision, command: str) -> HostDecision:
    assert decision.state.local_copy
    return decision.without_refusal().with_state(local_copy=replace(decision.state.local_copy, command=command))


def follow_save(decision: HostDecision) -> HostDecision:
    """What became of a copy that was under way, whatever has become of the host."""
    copy = decision.state.local_copy
    if copy and not copy.ended and (result := _result_of(decision, copy)).ended:
        decision = _with_result(decision, copy, result)
    return _with_saved_copy(decision)


def _result_of(decision: HostDecision, copy: LocalCopy) -> SaveResult:
    if not copy.command:  # the run died, or its call timed out
        return SaveResult(ended=decision.now)
    result = require(decision.observation.save_result, Need.SAVE_RESULT)
    if not result.ended and decision.now > copy.began + LONGEST_TRANSFER + HOUR:
        return SaveResult(ended=decision.now, failure="the copy never ended")
    # We delete what is at that address one day, so it must not be another host's.
    is_known = any(kept.address == result.address for kept in decision.state.copies)
    if result.address and not (is_known or SavedCopy.is_address_of(decision.host.id, result.address)):
        return SaveResult(ended=result.ended, failure="it named a copy that is not its own")
    return result


def _with_result(decision: HostDecision, copy: LocalCopy, result: SaveResult) -> HostDecision:
    assert result.ended
    ended = max(copy.began, min(result.ended, decision.now))
    copy = replace(
        copy,
        uploads=(*copy.uploads[:-1], Upload(began=copy.began, ended=ended)),
        others_worked_at=min(result.others_worked_at, decision.now) if result.others_worked_at else None,
        failure=result.failure,
        failure_code=result.failure_code,
        address=result.address,
        size=result.size,
        fingerprint=result.fingerprint,
        dollars=transfer_cost(result.sent_bytes, copy.route_price),
    )
    decision = decision.with_state(local_copy=copy)
    evidence = {"bytes": result.sent_bytes, "dollars": copy.dollars}
    if result.address:
        how = "was copied to" if result.sent_bytes else "has not changed since it was copied to"
        reason = f"Its local disk ({format_bytes(result.size)}) {how} {result.address}"
        return decision.with_history(Event.COPIED, reason, evidence, at=ended)
    reason = f"Its local disk could not be saved: {result.failure}."
    return decision.with_history(Event.COPY_FAILED, reason, evidence, at=ended) if result.sent_bytes else decision


def _with_saved_copy(decision: HostDecision) -> HostDecision:
    """A finished copy joins those that are kept, and replaces any earlier one of its boot."""
    copy = decision.state.local_copy
    if not (copy and copy.address and copy.ended):
        return decision
    known = {kept.address: kept for kept in decision.state.copies_off_the_disk(copy.boot)}
    same = known.pop(copy.address, None)
    if same and same.boot == copy.boot:
        return decision
    saved = SavedCopy(
        address=copy.address,
        size=copy.size,
        made=same.made if same else copy.ended,
        boot=copy.boot,
        route_price=copy.route_price,
        on_disk_in=None if decision.state.stop else copy.boot,
    )
    others = (
        replace(kept, done_at=kept.done_at or copy.ended) if kept.boot == copy.boot else kept for kept in known.values()
    )
    return decision.with_state(copies=(*others, saved))

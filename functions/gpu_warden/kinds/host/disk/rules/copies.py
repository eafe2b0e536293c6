"""How long the copies of a local disk are kept. No timer runs for one that has not been put back."""

from collections.abc import Sequence
from dataclasses import replace

from gpu_warden.core.decision import Action
from gpu_warden.core.facts.ec2 import Power
from gpu_warden.core.history import Event
from gpu_warden.core.money.own_cost import monthly_storage_cost
from gpu_warden.core.observation import require
from gpu_warden.core.units import MINUTE, dollars, format_duration, iso
from gpu_warden.on_host.sizes import format_bytes

from ...model.answers import WaitingCopy
from ...model.decision import HostDecision
from ...model.observation import Need
from ...model.state import SavedCopy

LEFT_BEHIND = "copy-left"
NOT_DELETED = "copy-not-deleted"


def expire_copies(decision: HostDecision) -> HostDecision:
    """Copies are deleted last, and only where nothing else is to be done."""
    if not decision.state.copies:
        return decision
    if decision.host.power is Power.GONE and decision.state.waiting_copies and not decision.state.termination:
        decision = _report_left_behind(without_lost_copies(decision))
    upload = decision.state.local_copy
    may_be_used_again = upload and not upload.ended
    policy = decision.policy
    if decision.action is not Action.KEEP or may_be_used_again or policy.dry_run or policy.control.paused:
        return decision.keep_finding_open(NOT_DELETED)
    kept_from = decision.now - policy.keep_saved
    doomed = [copy for copy in decision.state.copies if copy.done_at and copy.done_at <= kept_from]
    doomed += decision.state.expiring_copies if _has_outlived_its_snapshots(decision) else ()
    if not doomed:
        return decision
    return replace(decision.keep_finding_open(NOT_DELETED), action=Action.DELETE_COPY, doomed=tuple(doomed))


def with_erased_copies_waiting(decision: HostDecision) -> HostDecision:
    """After a stop that was not ours, a copy that had been put back is again the only one of its files."""
    host = decision.host
    boot = None if host.power is Power.STOPPED else host.booted
    copies = decision.state.copies
    erased = {copy: replace(copy, done_at=None) for copy in copies if copy.on_disk_in not in (None, boot)}
    if decision.state.stop or not erased:
        return decision
    return decision.with_state(copies=tuple(erased.get(copy, copy) for copy in copies))


def with_copies_that_it_named(decision: HostDecision, named: Sequence[WaitingCopy]) -> HostDecision:
    """Adds copies that a new stack's table lacks. After our first try, one that we lack was deleted by somebody."""
    known = {copy.address for copy in decision.state.copies}
    found = [
        SavedCopy(
            address=copy.address,
            size=copy.size,
            made=min(copy.made, decision.now),
            boot=copy.boot,
            route_price=require(decision.observation.route_price, Need.ROUTE_PRICE),
        )
        for copy in (() if decision.state.put_back else named)
        if copy.address not in known
        and copy.boot < decision.host.booted - MINUTE
        and SavedCopy.is_address_of(decision.host.id, copy.address)
    ]
    return decision.with_state(copies=(*found, *decision.state.copies)) if found else decision


def confirm_deletion(decision: HostDecision, copy: SavedCopy) -> HostDecision:
    kept = format_duration(decision.policy.keep_saved)
    why = f"{kept} after it was put back or replaced" if copy.done_at else "with the host's snapshots"
    return _without(decision, copy, f"{copy.address} was deleted {why}.")


def deletion_refused(decision: HostDecision, why: str) -> HostDecision:
    reason = f"AWS refused to delete an expired copy of its local disk: {why}"
    advice = "gpu-warden will try again."
    return decision.with_finding(NOT_DELETED, "has a copy that could not be deleted", reason, advice)


def without_lost_copies(decision: HostDecision) -> HostDecision:
    lost = require(decision.observation.lost_copies, Need.LOST_COPIES)
    for copy in (copy for copy in decision.state.waiting_copies if copy.address in lost):
        reason = f"Somebody deleted {copy.address}, so it cannot be put back."
        decision = _without(decision, copy, reason)
        if decision.host.power is not Power.GONE:
            decision = decision.with_news("copy-lost", "no longer has the copy of its disk", reason)
    return decision


def _without(decision: HostDecision, copy: SavedCopy, reason: str) -> HostDecision:
    """The entry has what `savings` needs to price it. Its time is part of its key, so each gets its own."""
    at = decision.now + len(decision.entries) * decision.now.resolution
    decision = decision.with_history(Event.COPY_DELETED, reason, {"bytes": copy.size, "made": iso(copy.made)}, at)
    return decision.with_state(copies=tuple(other for other in decision.state.copies if other != copy))


def _has_outlived_its_snapshots(decision: HostDecision) -> bool:
    retention = decision.state.retention
    if not (retention and decision.state.expiring_copies) or decision.now < retention.promised:
        return False
    return not require(decision.observation.has_snapshots, Need.HAS_SNAPSHOTS)


def _report_left_behind(decision: HostDecision) -> HostDecision:
    copies = decision.state.waiting_copies
    if not copies:
        return decision
    size = sum(copy.size for copy in copies)
    reason = (
        f"It was terminated while the copy of its local disk ({format_bytes(size)}) waited to be put back. "
        f"That is kept, for {dollars(monthly_storage_cost(size))} a month."
    )
    advice = "\n".join(
        f"An administrator can fetch it: gpu-warden restore-local {copy.address} --to DIR\n"
        f"Or delete it, and the small .key object beside it: aws s3 rm {copy.address}"
        for copy in copies
    )
    return decision.with_finding(LEFT_BEHIND, "has left a copy behind", reason, advice)

"""The local disk, which a stop erases: saying what is at stake, and holding the stop until nothing is."""

from gpu_warden.core.stopping.idleness import covers
from gpu_warden.core.tags import LOCAL_DISK, LocalData
from gpu_warden.core.verdict import Verdict
from gpu_warden.on_host.sizes import format_bytes

from ...model.decision import HostDecision
from ...model.state import StopCause
from .saving import held_until_saved

HOLDS_DATA = "local-data"
UNKNOWN_DATA = "local-data-unknown"
_JOIN = "give its role the policy AmazonSSMManagedInstanceCore, and keep the SSM Agent running"
_LOOK = "mount it whole, if it is not; `gpu-warden host-check` on the host shows what it sees"


def describe_data_at_risk(decision: HostDecision) -> str:
    """Says, for the warning, what the stop does to the local disk."""
    presence = decision.state.presence
    size = presence.local_bytes if presence else None
    if not size and not has_local_disk(decision):
        return ""
    if size is None:
        return "It erases its local NVMe disk (instance store)."
    if not size:
        return "Local NVMe holds no data."
    copy = decision.state.current_copy
    if not copy:
        return f"{format_bytes(size)} on local NVMe will be erased."
    if not copy.size:
        return f"Local NVMe holds only caches. Their {format_bytes(size)} will be erased."
    caches = f" {format_bytes(size - copy.size)} of caches will be erased." if size > copy.size else ""
    is_last_stop = decision.cause == StopCause.SUCCEEDED
    returns = "and is kept as long as the snapshots" if is_last_stop else "and will come back"
    return f"{format_bytes(copy.size)} on local NVMe has been copied to S3, {returns}.{caches}"


def describe_data_after_stop(decision: HostDecision, *, is_terminated: bool = False) -> str:
    """Says what the stop did to the local disk, or nothing if there is nothing to say."""
    presence = decision.state.presence
    copy = decision.state.current_copy
    is_measured = presence and presence.local_bytes is not None
    size = (presence.local_bytes or 0) if presence else 0
    if not (copy or is_measured):
        hardware = decision.observation.hardware  # unknown once the host has gone
        had_disk = hardware and hardware.has_local_disk
        return "Its memory and its local disk (instance store) were erased." if had_disk else ""
    if not copy:
        return f"{format_bytes(size)} on its local disk was erased." if size else ""
    caches = f"{format_bytes(size - copy.size)} of caches on its local disk was erased. " if size > copy.size else ""
    if not copy.size:
        return caches.strip()
    copied = f"{caches}The copy of its local disk ({format_bytes(copy.size)})"
    if is_terminated:
        return f"{copied} comes back with `restore`, and is kept as long as the snapshots: {copy.address}"
    return f"{copied} comes back at the next start."


def held_by_local_data(decision: HostDecision) -> HostDecision | None:
    """Returns None if a stop would lose nothing on the local disk."""
    return _must_be_kept(decision) or _hidden_by_upload(decision)


def _must_be_kept(decision: HostDecision) -> HostDecision | None:
    presence = decision.state.presence
    wanted = decision.policy.local_data
    if wanted is LocalData.ERASE:
        return None
    if not decision.policy.host_check:
        return _unknown(decision, "the host check is turned off", "set host_check.enabled = true")
    if not presence:  # it was not asked, because no stop can follow
        return None
    if presence.local_bytes is None:
        to_be_asked = "keep its SSM Agent running" if presence.silent_since else _JOIN
        fix = _LOOK if presence.has_answered else to_be_asked
        return _unknown(decision, presence.local_unknown or "it did not say", fix)
    # The copy of files that have since been deleted is replaced, or they would come back.
    has_old_copy = any(copy.boot == decision.host.booted for copy in decision.state.waiting_copies)
    if wanted is LocalData.SAVE:
        return held_until_saved(decision, presence) if presence.local_bytes or has_old_copy else None
    if not presence.local_bytes:
        return None
    obstacle = f'its local disk holds {format_bytes(presence.local_bytes)}, and local_data is "hold"'
    advice = f"It is stopped once those files are moved or deleted, or it is tagged {LOCAL_DISK} = save or erase."
    return decision.report_only(obstacle, HOLDS_DATA, advice)


def _hidden_by_upload(decision: HostDecision) -> HostDecision | None:
    """Our upload hides other work, so only readings from after it show that the host is still idle."""
    copy = decision.state.local_copy
    if not copy:
        return None
    if not copy.ended:
        return decision.stalled(Verdict.SAVING, f"Its local disk is being copied, since {decision.when(copy.began)}.")
    if not decision.state.warned or covers(decision.observation.activity_signals(), copy.ended, decision.now):
        return None
    return decision.stalled(Verdict.FINISHING, "The stop waits for readings from after the copy of its local disk.")


def has_local_disk(decision: HostDecision) -> bool:
    hardware = decision.observation.hardware
    return not hardware or hardware.has_local_disk


def _unknown(decision: HostDecision, why: str, fix: str) -> HostDecision | None:
    if not has_local_disk(decision):
        return None
    obstacle = f"a stop erases its local disk, and what is on that is unknown: {why}"
    advice = f"To have the disk looked at, {fix}.\nOr, if nothing on it matters, tag the host {LOCAL_DISK} = erase."
    return decision.report_only(obstacle, UNKNOWN_DATA, advice)

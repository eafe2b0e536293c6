"""The local disk, which a stop erases: saying what is at stake, holding the stop, or copying the disk first."""

from dataclasses import replace
from datetime import timedelta

from gpu_warden.core.decision import Action
from gpu_warden.core.idleness import covers
from gpu_warden.core.observation import require
from gpu_warden.core.settings.host_check import LocalData
from gpu_warden.core.units import DAY, HOUR
from gpu_warden.core.verdict import Verdict
from gpu_warden.on_host.sizes import format_bytes

from .answers import SaveResult
from .decision import HostDecision
from .observation import Need
from .state import LocalCopy, Presence, Upload

HOLDS_DATA = "local-data"
UNKNOWN_DATA = "local-data-unknown"
SAVE_FAILED = "save-failed"
SAVE_WAITS = "save-waits"
LONGEST_SAVE = 12 * HOUR
COPY_LIFE = 2 * DAY  # an older one would expire too soon after the stop
MOST_UPLOADS = 10
_S3_FIX = "The host's role needs the stack's GpuWardenHostPolicyArn output, and a way to reach S3."
_FILES_FIX = "Move or delete files that you do not need, or ask your admin to change save_skip or save_limit_gb."


def describe_data_at_risk(decision: HostDecision) -> str:
    """For the warning."""
    presence = decision.state.presence
    size = presence.local_bytes if presence else None
    if not size and not _has_local_disk(decision):
        return ""
    if size is None:
        return "This erases its memory and its local NVMe disk (instance store)."
    if not size:
        return "Local NVMe holds no data."
    copy = decision.state.current_copy
    if not copy:
        return f"{format_bytes(size)} on local NVMe will be erased."
    if not copy.size:
        return f"Local NVMe holds only caches. Their {format_bytes(size)} will be erased."
    caches = f" {format_bytes(size - copy.size)} of caches will be erased." if size > copy.size else ""
    return f"{format_bytes(copy.size)} on local NVMe has been copied to S3.{caches}"


def describe_data_after_stop(decision: HostDecision) -> str:
    """For the messages from its stop on. Empty if there is nothing to say."""
    presence = decision.state.presence
    copy = decision.state.current_copy
    is_measured = presence and presence.local_bytes is not None
    size = (presence.local_bytes or 0) if presence else 0
    if not (copy or is_measured):
        hardware = decision.observation.hardware  # unknown once the host has gone
        return (
            "Its memory and its local disk (instance store) were erased."
            if hardware and hardware.has_local_disk
            else ""
        )
    if not copy:
        return f"{format_bytes(size)} on its local disk was erased." if size else ""
    caches = f"{format_bytes(size - copy.size)} of caches on its local disk was erased. " if size > copy.size else ""
    if not copy.size:
        return caches.strip()
    kept_until = decision.when(copy.began + decision.policy.keep_saved)
    return (
        f"{caches}A copy of its local disk ({format_bytes(copy.size)}) is in S3 until {kept_until}. "
        f"To get it back, run on the host: gpu-warden restore-local {copy.address}"
    )


def held_by_local_data(decision: HostDecision) -> HostDecision | None:
    """None if its local disk may be erased."""
    return _must_be_kept(decision) or _hidden_by_upload(decision)


def _must_be_kept(decision: HostDecision) -> HostDecision | None:
    presence = decision.state.presence
    wanted = decision.policy.local_data
    if not presence or wanted is LocalData.ERASE or presence.local_bytes == 0:
        return None
    if presence.local_bytes is None:
        return _unknown(decision, presence) if _has_local_disk(decision) else None
    if wanted is LocalData.HOLD:
        obstacle = f'its local disk holds {format_bytes(presence.local_bytes)}, and local_data is "hold"'
        return decision.report_only(obstacle, HOLDS_DATA, advice="It is stopped once those files are moved or deleted.")
    return _save(decision, presence)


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


def _has_local_disk(decision: HostDecision) -> bool:
    hardware = decision.observation.hardware
    return not hardware or hardware.has_local_disk


def _unknown(decision: HostDecision, presence: Presence) -> HostDecision:
    why = presence.local_unknown or "it did not say"
    obstacle = f'local_data is "{decision.policy.local_data}", and the contents of its local disk are unknown: {why}'
    advice = "It is stopped when they are known. `gpu-warden doctor` shows what is missing."
    return decision.report_only(obstacle, UNKNOWN_DATA, advice)


def _save(decision: HostDecision, presence: Presence) -> HostDecision | None:
    """The copy comes before the warning: it can take hours, and no stop could follow if it failed."""
    copy = decision.state.local_copy
    if not copy:
        return _begin(decision)
    if not copy.ended:
        return None
    if decision.state.current_copy:
        return None if decision.now < copy.began + COPY_LIFE else _begin(decision)
    if copy.address and not presence.local_fingerprint:  # another copy would not help
        return _failed(decision, "it has too many files to compare them with the copy in time")
    failure = "its files changed after the copy" if copy.address else copy.failure
    retry = copy.ended + _pause_after(copy.tries)
    if not failure or decision.now >= retry:
        return _begin(decision)
    return _failed(decision, f"{failure}. The next try is at {decision.when(retry)}")


def _failed(decision: HostDecision, why: str) -> HostDecision:
    advice = _S3_FIX if "S3" in why else _FILES_FIX
    return decision.report_only(f"its local disk could not be saved: {why}", SAVE_FAILED, advice)


def _pause_after(tries: int) -> timedelta:
    return min(HOUR * 2.0 ** min(tries - 1, 5), DAY) if tries else timedelta(0)


def _begin(decision: HostDecision) -> HostDecision:
    if not decision.delay:
        why = "Its local disk is copied before its warning."
        return replace(decision.cancel_warning(why).stalled(Verdict.SAVING, why), action=Action.SAVE)
    decision = decision.stalled(Verdict.FINISHING, f"The copy of its local disk waits, because {decision.delay}.")
    if decision.now < (decision.due or decision.now) + HOUR:
        return decision
    return decision.with_finding(SAVE_WAITS, "has finished, but is left running", decision.reason).costing(SAVE_WAITS)


def intend_save(decision: HostDecision) -> HostDecision:
    last = decision.state.local_copy
    uploads = (*(last.uploads if last else ()), Upload(began=decision.now))
    copy = LocalCopy(boot=decision.host.booted, uploads=uploads[-MOST_UPLOADS:], tries=last.tries + 1 if last else 1)
    return decision.with_state(local_copy=copy)


def confirm_save(decision: HostDecision, command: str) -> HostDecision:
    assert decision.state.local_copy
    return decision.without_refusal().with_state(local_copy=replace(decision.state.local_copy, command=command))


def follow_save(decision: HostDecision) -> HostDecision:
    """What became of a copy that was under way, whether or not the host is still due."""
    copy = decision.state.local_copy
    if not copy or copy.ended:
        return decision
    if not copy.command:  # the run died, or its call timed out
        result = SaveResult(ended=decision.now)
    else:
        result = require(decision.observation.save_result, Need.SAVE_RESULT)
    if not result.ended and decision.now > copy.began + LONGEST_SAVE + HOUR:
        result = SaveResult(ended=decision.now, failure="the copy never ended")
    if not result.ended:
        return decision
    upload = Upload(began=copy.began, ended=max(copy.began, min(result.ended, decision.now)))
    ended = replace(
        copy,
        uploads=(*copy.uploads[:-1], upload),
        others_worked_at=min(result.others_worked_at, decision.now) if result.others_worked_at else None,
        failure=result.failure,
        address=result.address,
        size=result.size,
        fingerprint=result.fingerprint,
    )
    return decision.with_state(local_copy=ended)

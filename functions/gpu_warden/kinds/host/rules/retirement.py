"""From stopped to terminated: keep, give notice, snapshot, and terminate only once the snapshots have completed."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime, timedelta

from gpu_warden.core.ec2 import Host, Snapshot
from gpu_warden.core.formatting import format_duration
from gpu_warden.core.history import Event
from gpu_warden.core.notice import Button, Notice, Tone
from gpu_warden.core.tags import Role
from gpu_warden.core.units import DAY, MINUTE
from gpu_warden.core.verdict import Verdict

from .decision import Action, HostDecision
from .observation import Need, require
from .state import HostState, Retirement, StopCause

NOTICE = DAY
QUICK_TRIES = 3  # then once a day
SNAPSHOT_FAILED = "snapshot-failed"
CLOCK_DRIFT = timedelta(seconds=5)


def check_retirement(decision: HostDecision) -> HostDecision:
    """Any sign that someone still wants the host ends a pending termination for good."""
    observation, retirement = decision.observation, decision.state.retirement
    if not retirement:
        return decision
    marker = observation.policy.marker
    if observation.host.booted != retirement.boot:
        return decision.called_off("It was started again.")
    if observation.policy.role is not Role.TRAINING:
        return decision.called_off(
            "Its tags no longer say training." if not observation.policy.problem else "A tag became unreadable."
        )
    if observation.snoozed_after(retirement.since):
        return decision.called_off("It was snoozed.")
    if retirement.cause is StopCause.SUCCEEDED and not (marker and marker.succeeded):
        return decision.called_off("Its finished tag no longer says succeeded.")
    return decision


def retire(decision: HostDecision, retirement: Retirement) -> HostDecision:
    """The next step for a training host that we stopped."""
    observation, now = decision.observation, decision.now
    if retirement.cause is StopCause.SUCCEEDED:
        decision = decision.because("Its job succeeded.")
    else:
        earliest = retirement.since + observation.settings.training.keep_stopped
        end = max(earliest, (retirement.noticed_at or now) + NOTICE)
        decision = decision.because(f"It has been stopped since {decision.when(retirement.since)}.")
        if now < (end - MINUTE if retirement.noticed_at else earliest - NOTICE):
            return decision.keep(Verdict.STOPPED, f"{decision.reason} It is kept until {decision.when(end)}.", end)
    protection = require(observation.protection, Need.PROTECTION)
    if protection.failure:
        return (
            replace(decision, action=Action.TERMINATE)
            .refused(protection.failure)
            .keep(Verdict.BLOCKED, protection.failure)
        )
    if protection.stop_protected or protection.termination_protected:
        return decision.called_off("It is protected, and gpu-warden never lifts protection.")
    if retirement.cause is StopCause.SUCCEEDED or retirement.noticed_at:
        return snapshot_then_terminate(decision)
    return _give_notice(decision, end)


def _give_notice(decision: HostDecision, end: datetime) -> HostDecision:
    host, kept = decision.observation.host, format_duration(decision.observation.settings.training.keep_snapshots)
    advice = (
        f"Its EBS volumes are snapshotted first, and kept for {kept}.\n"
        f"To keep it: start it, or gpu-warden snooze {host.id} 1h"
    )
    buttons = (Button.SNOOZE, Button.START)
    notice = Notice(
        Tone.WARNING, "will be terminated in a day", decision.reason, decision.now, advice, "", end, buttons
    )
    return replace(decision.do(Action.GIVE_NOTICE, Verdict.STOPPED, decision.reason), warning=notice, deadline=end)


def final_snapshots(host: Host, retirement: Retirement, snapshots: Iterable[Snapshot]) -> dict[str, list[Snapshot]]:
    """For each volume that must be saved, the snapshots that can hold its final contents."""
    found: dict[str, list[Snapshot]] = {volume.id: [] for volume in host.volumes if volume.needs_snapshot}
    for snapshot in snapshots:
        if snapshot.volume_id in found and snapshot.began >= retirement.since - CLOCK_DRIFT:
            found[snapshot.volume_id].append(snapshot)
    return found


def snapshot_then_terminate(decision: HostDecision) -> HostDecision:
    observation, retirement = decision.observation, decision.state.retirement
    assert retirement
    by_volume = final_snapshots(observation.host, retirement, require(observation.snapshots, Need.SNAPSHOTS))
    unsaved = [tries for tries in by_volume.values() if not any(one.status == "completed" for one in tries)]
    if by_volume and not unsaved:
        return decision.do(Action.TERMINATE, Verdict.RETIRING, f"{decision.reason} Its snapshots have completed.")
    if failed := [one.id for tries in unsaved for one in tries if one.status == "error"]:
        reason = f"The snapshot {failed[0]} failed, so it is not terminated."
        advice = f"The snapshot is tried {QUICK_TRIES} times, then once a day. Check the volume and its KMS key."
        decision = decision.with_finding(SNAPSHOT_FAILED, "could not be snapshotted", reason, advice)
    if any(one.status == "pending" for tries in unsaved for one in tries):
        return decision.keep(Verdict.RETIRING, f"{decision.reason} Its snapshots have not completed yet.")
    for tries in unsaved:
        if len(tries) >= QUICK_TRIES and decision.now < (retry := max(one.began for one in tries) + DAY):
            return decision.keep(Verdict.BLOCKED, f"{decision.reason} Its snapshots keep failing.", retry)
    return decision.do(
        Action.SNAPSHOT, Verdict.RETIRING, f"{decision.reason} Its volumes are saved before it is terminated."
    )


def confirm_termination(decision: HostDecision) -> HostDecision:
    termination, retirement = decision.state.termination, decision.state.retirement
    assert termination
    host_id, keep = decision.observation.host.id, decision.observation.settings.training.keep_snapshots
    saved = ", ".join(volume.snapshot for volume in termination.blueprint.volumes)
    advice = f"{saved} kept until {decision.when(termination.at + keep)}. To get it back: gpu-warden restore {host_id}"
    evidence = {"snapshots": saved, "was": "running" if retirement and retirement.while_running else "stopped"}
    decision = replace(
        decision.succeeded(), state=HostState(termination=replace(termination, confirmed=True)), findings=()
    )
    decision = decision.with_history(Event.TERMINATED, termination.reason, evidence, termination.at)
    return decision.with_news(Notice(Tone.NEWS, "was terminated", termination.reason, termination.at, advice))


def has_expired(snapshot: Snapshot, state: HostState, keep: timedelta, now: datetime) -> bool:
    """The keeping time runs from the termination, and not at all while one is pending."""
    if state.retirement or snapshot.status == "pending":
        return False
    return now >= max(snapshot.began, state.termination.at if state.termination else snapshot.began) + keep

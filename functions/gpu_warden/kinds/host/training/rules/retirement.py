"""From stopped to terminated: keep, give notice, snapshot, and terminate only once the snapshots have completed."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta

from gpu_warden.core.decision import Action, Refusal
from gpu_warden.core.facts.ec2 import Host, Snapshot
from gpu_warden.core.history import Event
from gpu_warden.core.notice import Button, Notice, Tone
from gpu_warden.core.observation import require
from gpu_warden.core.stopping.countdown import Phase, Warned, countdown, has_moved
from gpu_warden.core.tags import Role
from gpu_warden.core.units import DAY, SECOND, format_duration
from gpu_warden.core.verdict import Verdict

from ...disk.rules.local_data import describe_data_after_stop
from ...model.decision import HostDecision
from ...model.next_type import own_type
from ...model.observation import Need
from ...model.state import WORKED_ON, Retirement, StopCause

NOTICE = DAY
NOTICE_LIFE = DAY  # after its date; snapshots can take hours
QUICK_TRIES = 3  # then once a day
CLOCK_DRIFT = 5 * SECOND
SNAPSHOT_FAILED = "snapshot-failed"
SAVED_FIRST = "Its volumes are saved before it is terminated."


def check_retirement(decision: HostDecision) -> HostDecision:
    """Any sign that someone still wants the host ends a pending termination for good."""
    retirement = decision.state.retirement
    if not retirement:
        return decision
    if not retirement.type:  # as an earlier release stored it
        retirement = replace(retirement, type=decision.observation.stored_type or decision.host.type)
        decision = decision.with_state(retirement=retirement)
    if why := _why_called_off(decision, retirement):
        return decision.cancel_termination(why)
    if retirement.noticed_at and (why := decision.policy.interruption_since(retirement.noticed_at)):
        return _cancel_notice(decision, retirement, why)
    if retirement.noticed_at and retirement.notice_terms not in ("", decision.notice_terms):
        return _cancel_notice(decision, retirement, "What its notice described has changed.")
    return decision


def _why_called_off(decision: HostDecision, retirement: Retirement) -> str:
    policy = decision.policy
    if decision.host.booted != retirement.boot:
        return "It was started again."
    if own_type(decision.host) != retirement.type:
        return "Its instance type was changed."
    if policy.problem:
        return "A tag became unreadable."
    if policy.role is not Role.TRAINING:
        return "Its tags no longer say training."
    if not policy.may_terminate:
        return f'The policy "{policy.named.name}" forbids termination.'
    if policy.snoozed_after(retirement.since):
        return "It was snoozed."
    if retirement.cause is StopCause.SUCCEEDED and not (policy.marker and policy.marker.succeeded):
        return "Its finished tag no longer says succeeded."
    if retirement.while_running and not decision.state.warned:  # as an earlier release stored it
        return "Its snapshots need a new warning."
    return ""


def _cancel_notice(decision: HostDecision, retirement: Retirement, why: str) -> HostDecision:
    decision = decision.with_state(retirement=replace(retirement, noticed_at=None, notice_due=None))
    return decision.with_history(Event.CANCELLED, f"{why} Its termination needs a new notice.")


def retire(decision: HostDecision, retirement: Retirement) -> HostDecision:
    """The next step for a training host that we stopped. After a success, its warning was its notice."""
    if retirement.cause is StopCause.SUCCEEDED:
        decision = decision.because("Its job succeeded.")
        wait = decision.policy.warn_before
    else:
        decision = decision.because(f"It has been stopped since {decision.when(retirement.since)}.")
        decision = replace(decision, due=retirement.since + decision.policy.keep_stopped)
        wait = NOTICE
    notice = _notice(retirement, wait)
    if notice and decision.due and has_moved(notice, decision.due):
        decision = _cancel_notice(decision, retirement, "Its termination date has changed.")
        notice = None
    phase = countdown(due=decision.due, warned=notice, wait=wait, life=NOTICE_LIFE, now=decision.now)
    if phase in (Phase.KEEP, Phase.WAIT):
        end = max(filter(None, (decision.due, notice.deadline if notice else None)))
        reason = f"{decision.reason} It is not terminated before {decision.when(end)}."
        return decision.keep(Verdict.STOPPED, reason, end)

    if not decision.host.has_root_volume:
        return _nothing_to_snapshot(decision)
    protection = require(decision.observation.protection, Need.PROTECTION)
    if protection.failure:
        decision = decision.keep_all_findings_open().refused(Refusal("terminate", protection.failure))
        return decision.keep(Verdict.BLOCKED, protection.failure)
    if protection.stop_protected or protection.termination_protected:
        return decision.cancel_termination("It is protected, and gpu-warden never removes protection.")
    if not notice:
        return _give_notice(decision, wait)
    # While snapshots are slow or keep failing, no termination could follow a new notice.
    next_step = snapshot_then_terminate(decision, retirement)
    is_retry = any(finding.key == SNAPSHOT_FAILED for finding in next_step.findings)
    if phase is Phase.WARN and next_step.action is not Action.KEEP and not is_retry:
        return _give_notice(decision, wait)
    return next_step


def _nothing_to_snapshot(decision: HostDecision) -> HostDecision:
    reason = "It has no root volume to snapshot, so its termination could not be undone."
    advice = "It stays stopped. Attach its root volume again, or terminate it yourself."
    return decision.keep(Verdict.BLOCKED, reason).with_finding("no-volume", "is not terminated", reason, advice)


def _notice(retirement: Retirement, wait: timedelta) -> Warned | None:
    at = retirement.noticed_at
    return Warned(at=at, deadline=at + wait, started=retirement.boot, due=retirement.notice_due) if at else None


def _give_notice(decision: HostDecision, wait: timedelta) -> HostDecision:
    if denial := decision.recent_denial():
        return decision.keep(Verdict.BLOCKED, f"{decision.reason} {denial}")
    life = decision.snapshot_life
    fate = f"expire after {format_duration(life)}" if life else "stay until somebody deletes them"
    notice = Notice(
        tone=Tone.WARNING,
        code="termination-notice",
        headline=f"will be terminated in {'a day' if wait == DAY else format_duration(wait)}",
        reason=decision.reason,
        at=decision.now,
        advice=(
            f"Its EBS volumes are first saved as snapshots, which {fate}.\n"
            f"To prevent this, start it, or run: gpu-warden snooze {decision.host.id} 1h"
        ),
        deadline=decision.now + wait,
        buttons=(Button.SNOOZE, Button.START),
    )
    decision = decision.do(Action.GIVE_NOTICE, Verdict.STOPPED, decision.reason)
    return replace(decision, warning=notice, deadline=notice.deadline)


def final_snapshots(host: Host, retirement: Retirement, snapshots: Sequence[Snapshot]) -> dict[str, list[Snapshot]]:
    """For each volume that must be saved, the snapshots that can hold its final contents."""
    found = {}
    for volume in host.volumes:
        if volume.needs_snapshot:
            # One that was attached since may have been written to on another host.
            since = max(retirement.since, volume.attached_at or retirement.since) - CLOCK_DRIFT
            of_volume = (snapshot for snapshot in snapshots if snapshot.volume_id == volume.id)
            found[volume.id] = [snapshot for snapshot in of_volume if snapshot.began >= since]
    return found


def snapshot_then_terminate(decision: HostDecision, retirement: Retirement) -> HostDecision:
    assert decision.host.has_root_volume
    by_volume = final_snapshots(decision.host, retirement, require(decision.observation.snapshots, Need.SNAPSHOTS))
    unsaved = [tries for tries in by_volume.values() if not any(snapshot.status == "completed" for snapshot in tries)]
    if not unsaved:
        return decision.do(Action.TERMINATE, Verdict.RETIRING, f"{decision.reason} Its snapshots have completed.")
    if failed := [snapshot.id for tries in unsaved for snapshot in tries if snapshot.status == "error"]:
        reason = f"The snapshot {failed[0]} failed, so it is not terminated."
        advice = f"The snapshot is tried {QUICK_TRIES} times, then once a day. Check the volume and its KMS key."
        decision = decision.with_finding(SNAPSHOT_FAILED, "could not be snapshotted", reason, advice)
    if any(snapshot.status == "pending" for tries in unsaved for snapshot in tries):
        return decision.keep(Verdict.RETIRING, f"{decision.reason} Its snapshots have not completed yet.")
    for tries in unsaved:
        if len(tries) >= QUICK_TRIES and decision.now < (retry := max(snapshot.began for snapshot in tries) + DAY):
            return decision.keep(Verdict.BLOCKED, f"{decision.reason} Its snapshots keep failing.", retry)
    return decision.do(Action.SNAPSHOT, Verdict.RETIRING, f"{decision.reason} {SAVED_FIRST}")


def intend_snapshot(decision: HostDecision) -> HostDecision:
    """The termination of a host that cannot stop begins with its first snapshot."""
    if decision.state.retirement:
        return decision
    retirement = Retirement(
        since=decision.now,
        cause=StopCause.SUCCEEDED,
        boot=decision.host.booted,
        while_running=True,
        type=own_type(decision.host),
        worked_on=WORKED_ON in decision.evidence,
    )
    return decision.with_state(retirement=retirement)


def confirm_snapshot(decision: HostDecision, snapshot_ids: Sequence[str]) -> HostDecision:
    retirement = decision.state.retirement
    if retirement and retirement.while_running:
        decision = decision.with_state(retirement=replace(retirement, watched_at=decision.now))
    evidence = {"snapshots": ", ".join(snapshot_ids)}
    return decision.without_refusal().with_history(Event.SNAPSHOTTED, decision.reason, evidence)


def confirm_termination(decision: HostDecision, last_snapshots: Sequence[str] = ()) -> HostDecision:
    termination = decision.state.termination
    retirement = decision.state.retirement
    assert termination
    saved = ", ".join((*last_snapshots, *termination.blueprint.snapshots))
    kept_until = decision.when(termination.kept_until) if termination.kept_until else ""
    kept = f"until {kept_until} as {saved}" if kept_until else f"as {saved}, which stay until somebody deletes them"
    advice = (
        f"Its EBS volumes are saved {kept}.\n"
        f"To get it back: gpu-warden restore {decision.host.id}\n"
        f"{describe_data_after_stop(decision, is_terminated=True)}"
    )
    decision = decision.with_news(
        "terminated",
        "was terminated",
        termination.reason,
        advice.strip(),
        at=termination.at,
        replaces=decision.state.warned.posted if decision.state.warned else None,
    )
    evidence = {"snapshots": saved, "was": "running" if retirement and retirement.while_running else "stopped"}
    confirmed = replace(termination, confirmed=True, copies=decision.state.waiting_copies)
    ended = replace(decision.state.with_only_its_copies(), termination=confirmed)
    decision = replace(decision, state=ended, findings=(), kept_open=frozenset())
    return decision.with_history(Event.TERMINATED, termination.reason, evidence, termination.at)

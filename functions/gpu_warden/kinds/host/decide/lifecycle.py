"""The decision for one host, whatever its state."""

from dataclasses import replace

from gpu_warden.core.decision import Action
from gpu_warden.core.facts.ec2 import GROUP_NAME, Power, how_its_group_opts_in, other_schedulers
from gpu_warden.core.finding import UNREADABLE_TAG
from gpu_warden.core.history import Event
from gpu_warden.core.observation import require
from gpu_warden.core.stopping.countdown import FOLLOWED_FOR
from gpu_warden.core.stopping.idleness import Unknown
from gpu_warden.core.tags import ROLE, Marker
from gpu_warden.core.units import DAY
from gpu_warden.core.verdict import Verdict

from ..check.rules import start_over
from ..disk.rules.copies import expire_copies, with_erased_copies_waiting
from ..disk.rules.putting_back import follow_put_back, put_back_first, report_missing_files
from ..disk.rules.saving import follow_save
from ..idle.rules.blindness import BLIND, BLIND_KEYS, blind
from ..idle.rules.idleness import judge_idleness
from ..idle.rules.mig import MIG
from ..idle.rules.stuck import judge_stuck
from ..model.decision import HostDecision, Readiness
from ..model.next_type import is_borrowing
from ..model.observation import HostObservation, Need
from ..resize.rules.changes import follow_next_type
from ..resize.rules.spare_cards import report_spare_cards
from ..start.rules import judge_asked_start, judge_scheduled_start, note_use, was_used
from ..stop.rules.stops import MOST_QUICK, keep_revert_open, settle_stop
from ..training.rules.marker import judge_marker, live_marker
from ..training.rules.retirement import check_retirement, confirm_termination, retire

_SAID_OF_ITS_GROUP = ("report-only", "no-gpu", BLIND, MIG, UNREADABLE_TAG)


def decide(observation: HostObservation) -> HostDecision:
    """Raises `Missing` if it needs a reading that the observation lacks."""
    host = observation.host
    decision = HostDecision(
        observation=observation,
        state=observation.state,
        now=observation.now,
        started=host.booted if host.power is Power.RUNNING else None,
        went_down=host.stopped_at if host.is_down else None,
        obstacle=observation.obstacle,
    )
    decision = _by_its_state(follow_put_back(follow_save(decision)))
    decision = report_spare_cards(report_missing_files(keep_revert_open(decision)))
    return expire_copies(follow_next_type(_as_a_member(decision)))


def _as_a_member(decision: HostDecision) -> HostDecision:
    """An Auto Scaling group gets one finding for what all its members have in common."""
    if not (group := decision.host.tags.get(GROUP_NAME)):
        return decision
    own = tuple(finding for finding in decision.findings if finding.code not in _SAID_OF_ITS_GROUP)
    if decision.verdict is Verdict.HANDS_OFF:  # as when the group passes its own tags on
        decision = decision.keep(Verdict.REPORT_ONLY, f"It is judged with its Auto Scaling group, {group}.")
    return replace(decision, findings=own, remedy=how_its_group_opts_in(decision.host.tags) or decision.remedy)


def _by_its_state(decision: HostDecision) -> HostDecision:
    host = decision.host
    if host.power is Power.GONE:
        return _gone(decision)
    if decision.state.was_terminated:
        return decision.keep_all_findings_open().keep(Verdict.CHANGING, "It was terminated, but EC2 still shows it.")
    if decision.state.termination:  # its call did not work
        decision = decision.with_state(termination=None)
    decision = with_erased_copies_waiting(check_retirement(settle_stop(decision).check_warning()))
    is_running = host.power is Power.RUNNING and not decision.state.stop
    if is_running and (restoring := put_back_first(decision)):
        return restoring
    if not decision.policy.role:
        return _hands_off(decision)
    decision = _other_schedulers(decision)
    if host.power is Power.STOPPED:
        return _with_refusal(_stopped(decision))
    if is_running:
        judged = _unless_reverted(_without_old_answers(decision))
        restoring = put_back_first(decision.with_state(copies=judged.state.copies))  # its answer may name a copy
        return restoring or _with_refusal(note_use(_unless_due(judged)))
    return decision.keep_all_findings_open().keep(Verdict.CHANGING, "It is starting or stopping.")


def _gone(decision: HostDecision) -> HostDecision:
    state = decision.state
    if termination := state.termination:
        decision = decision.keep(Verdict.TERMINATED, termination.reason)
        if not termination.confirmed:
            return confirm_termination(decision)
        is_due = decision.now > (termination.kept_until or termination.at) + DAY and not state.expiring_copies
        # Only this record says how to restore its snapshots, and when they expire.
        is_over = is_due and not require(decision.observation.has_snapshots, Need.HAS_SNAPSHOTS)
        return replace(decision, state=state.with_only_its_copies()) if is_over else decision
    reason = "It was terminated."
    if state.stop:  # also if it is unconfirmed, since history may already credit it
        decision = decision.with_history(Event.GONE, reason)
    return replace(decision.cancel_warning(reason), state=state.with_only_its_copies()).keep(Verdict.TERMINATED, reason)


def _hands_off(decision: HostDecision) -> HostDecision:
    if decision.policy.problem:
        return decision.hands_off()
    # Our stop is followed a little longer, so that a restart still ends its savings.
    stop = decision.state.stop
    followed = stop if stop and decision.now < stop.at + FOLLOWED_FOR else None
    if stop and not followed:
        decision = decision.with_history(Event.GONE, "It has opted out, so our stop of it earns no more.")
    if stop and decision.host.power is Power.STOPPED and ROLE not in decision.host.tags:
        reason = f"gpu-warden stopped it at {decision.when(stop.at)}, and its {ROLE} tag has been removed since."
        advice = (
            "gpu-warden will neither start nor terminate it. Start it yourself when you need it. "
            "If a tool such as Terraform removed the tag, add the tag there."
        )
        decision = decision.with_finding("untagged", "stays stopped", reason, advice)
    state = decision.state
    kept = replace(state.with_only_its_copies(), gpu_seen=state.gpu_seen, stop=followed, put_back=state.put_back)
    return replace(decision, state=kept).keep(Verdict.NOT_OPTED_IN, "It has not opted in.")


def _other_schedulers(decision: HostDecision) -> HostDecision:
    for key, tool in other_schedulers(decision.host.tags).items():
        reason = f"It also carries the {key} tag of {tool}, which stops it by the clock even while it works."
        advice = "Remove one of the two tags."
        decision = decision.with_finding("scheduler", "is managed by two tools", reason, advice, about=key)
    return decision


def _without_old_answers(decision: HostDecision) -> HostDecision:
    """What a host said, and any copy of its disk, belong to one boot."""
    presence = decision.state.presence
    copy = decision.state.local_copy
    booted = decision.host.booted
    if presence and not (decision.policy.host_check and presence.boot == booted):
        decision = decision.with_state(presence=None)
    return decision.with_state(local_copy=None) if copy and copy.boot != booted else decision


def _unless_reverted(decision: HostDecision) -> HostDecision:
    """A person who starts it again at once goes on to use it. A program does not."""
    judged = _running(decision)
    if not decision.state.quick_restarts or judged.action not in (Action.SAVE, Action.WARN, Action.STOP):
        return judged
    if was_used(judged):
        return judged.with_state(quick_restarts=0)
    if decision.state.quick_restarts < MOST_QUICK:
        return judged
    return _running(decision.with_state(quick_restarts=0, is_reverted=True))


def _unless_due(decision: HostDecision) -> HostDecision:
    """The holds that its answers earned begin anew once its metrics no longer call it due."""
    presence = decision.state.presence
    if decision.cause or decision.verdict is Verdict.UNKNOWN or not presence:
        return decision
    return start_over(decision.with_state(presence=replace(presence, busy="", busy_since=None)))


def _running(decision: HostDecision) -> HostDecision:
    observation = decision.observation
    if observation.hardware and not observation.hardware.gpus and not decision.policy.marker:
        reason = f"{decision.host.type} has no GPU, so it is never stopped."
        advice = "Stop it when you are done." if is_borrowing(decision.host) else "Remove its gpu-warden tag."
        decision = decision.keep(Verdict.NO_GPU, reason)
        return decision.with_finding("no-gpu", "has no GPU", reason, advice)
    has_gpu_metrics = require(observation.recent_gpu, Need.RECENT_GPU).points or observation.any_gpu_series
    if has_gpu_metrics and not decision.state.gpu_seen:
        decision = decision.with_state(gpu_seen=True)
    if until := decision.policy.snoozed_after(decision.now):
        return replace(decision.snoozed(until), settled_until=until)
    if not decision.state.retirement and (stuck := judge_stuck(decision)):
        return stuck
    marker = live_marker(observation)
    if isinstance(marker, Unknown):
        return blind(decision, marker)
    if isinstance(marker, Marker):
        return judge_marker(decision, marker)
    return judge_idleness(decision.cancel_termination("Its GPUs were used after it was marked finished."))


def _stopped(decision: HostDecision) -> HostDecision:
    stop = decision.state.stop
    retirement = decision.state.retirement
    if not stop:
        reason = "Someone else stopped it."
        return decision.cancel_termination(reason).keep(Verdict.STOPPED, reason)
    decision = decision.keep_finding_open(*BLIND_KEYS, MIG)
    if manager := decision.observation.manager:
        reason = f"It belongs to {manager}, so it is neither started nor terminated."
        return decision.keep(Verdict.REPORT_ONLY, reason).with_finding("report-only", "stays stopped", reason)
    decision = judge_asked_start(decision)
    if decision.verdict is Verdict.STARTING:
        return decision
    if retirement:
        decision = retire(decision, retirement)
    if decision.state.called_off:
        return stays_stopped(decision)
    return decision if retirement else judge_scheduled_start(decision, stop)


def stays_stopped(decision: HostDecision) -> HostDecision:
    reason = f"Its termination was cancelled. {decision.state.called_off}"
    advice = "It stays stopped, and its disks are still billed. Terminate it yourself when you are done with it."
    return decision.keep(Verdict.STOPPED, reason).with_finding("called-off", "stays stopped", reason, advice)


def _with_refusal(decision: HostDecision) -> HostDecision:
    if not decision.state.refusal:
        return decision
    still_to_do = (
        decision.action is not Action.KEEP
        or decision.readiness is not Readiness.NOT_DUE
        or decision.state.retirement
        or decision.verdict in (Verdict.UNKNOWN, Verdict.BLOCKED, Verdict.STARTING)
    )
    return decision.still_refused() if still_to_do else decision.without_refusal()

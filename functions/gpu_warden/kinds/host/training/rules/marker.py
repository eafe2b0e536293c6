"""A training host that says its job has finished."""

from dataclasses import replace
from itertools import pairwise

from gpu_warden.core.decision import Action
from gpu_warden.core.facts.signals import EC2_PERIOD, Activity, Series, activity_signals, gpu_signal
from gpu_warden.core.observation import require
from gpu_warden.core.stopping.idleness import Edge, Quiet, Unknown, covers
from gpu_warden.core.tags import Marker, Role
from gpu_warden.core.units import format_duration
from gpu_warden.core.verdict import Verdict

from ...check.rules import idle_window
from ...disk.rules.saving import report_if_long_finished
from ...idle.rules.blindness import blind
from ...model.decision import HostDecision
from ...model.observation import MARKER_GRACE, HostObservation, Need
from ...model.state import WORKED_ON, StopCause
from ...stop.rules.warning import stop_when_warned


def live_marker(observation: HostObservation) -> Marker | Unknown | None:
    """The marker, unless it is from an earlier boot or GPU work has followed it."""
    policy = observation.policy
    marker = policy.marker
    if not marker or policy.role is not Role.TRAINING or marker.at < observation.host.booted:
        return None
    after = marker.at + MARKER_GRACE

    def worked(series: Series) -> bool:
        return any(point.at > after for point in gpu_signal(series, policy.thresholds).work())

    series = require(observation.recent_gpu, Need.RECENT_GPU)
    if series.since > after and not (worked(series) or series.failed):
        series = require(observation.peak_since_marker, Need.PEAK_SINCE_MARKER)
    if worked(series):
        return None
    return Unknown("the query for its GPU metrics failed") if series.failed else marker


def judge_marker(decision: HostDecision, marker: Marker) -> HostDecision:
    cause = StopCause.SUCCEEDED if marker.succeeded else StopCause.FAILED
    decision = replace(decision, evidence={"marker": str(marker)}).falling_due(
        f"Its job {cause} at {decision.when(marker.at)}.",
        cause=cause if decision.policy.may_terminate else StopCause.STOP_ONLY,
        due=marker.at + decision.policy.warn_before,
    )
    quiet = decision.observation.activity_quiet()
    if isinstance(quiet, Unknown):
        # The readings of a host that has only just started are still to come, so its warning need not wait.
        return blind(decision, quiet) if decision.state.warned else stop_when_warned(decision, delay=quiet.cause)
    if _has_computed_since(decision.observation, marker):
        lead = decision.policy.lead(idle_window(decision))
        if quiet.busy_now or decision.now - quiet.since < lead:
            return _not_finished_after_all(decision, quiet)
        if decision.was_warned_before(quiet.since + lead):
            decision = decision.cancel_warning("It was not idle throughout its warning.")
    retirement = decision.state.retirement
    if retirement and quiet.edge in (Edge.WORK, Edge.GAP) and quiet.since > retirement.since:
        why = quiet.work or "its readings have a gap"
        decision = decision.cancel_warning(f"Its disks may have changed since its snapshot began: {why}.")
    decision = stop_when_warned(decision, delay=_delay(decision.observation, marker, quiet))
    if decision.action in (Action.STOP, Action.SNAPSHOT) and _may_have_computed_since(decision.observation, marker):
        return replace(decision, evidence={**decision.evidence, WORKED_ON: "yes"})
    return decision


def _has_computed_since(observation: HostObservation, marker: Marker, activity: Activity | None = None) -> bool:
    """An upload ends by itself. CPU work may be a next step, which can pause."""
    cpu, *_ = activity_signals(observation.own_activity(activity), observation.policy.thresholds)
    return any(point.at >= marker.at for point in cpu.work())


def _may_have_computed_since(observation: HostObservation, marker: Marker) -> bool:
    """After a snooze, a pause or a long upload, the usual readings no longer reach back to the marker."""
    activity = require(observation.activity, Need.ACTIVITY)
    if activity.since > marker.at:
        activity = require(observation.activity_since_marker, Need.ACTIVITY_SINCE_MARKER)
    seen = [marker.at, *(point.at for point in activity.cpu if point.at > marker.at)]
    has_gap = any(later - earlier > 3 * EC2_PERIOD for earlier, later in pairwise(seen))
    return activity.failed or has_gap or _has_computed_since(observation, marker, activity)


def _not_finished_after_all(decision: HostDecision, quiet: Quiet) -> HostDecision:
    window = idle_window(decision)
    reason = f"{decision.reason} It has used its CPU since, so it must first be idle for {format_duration(window)}."
    verdict, deadline = (Verdict.WORKING, None) if quiet.busy_now else (Verdict.QUIET, quiet.since + window)
    decision = decision.keep_unwarned(verdict, reason, deadline)
    return replace(report_if_long_finished(decision), cause="", evidence={})


def _delay(observation: HostObservation, marker: Marker, quiet: Quiet) -> str:
    gpu = require(observation.recent_gpu, Need.RECENT_GPU).points
    if gpu and gpu[-1].value >= observation.policy.thresholds.gpu_percent:
        return "its GPUs are still busy"
    if quiet.busy_now:
        return f"it is still busy: {quiet.work}"
    if not covers(observation.activity_signals(), marker.at, observation.now):
        return "CPU, network and disk readings from after that have not arrived"
    return ""

"""A training host that says its job has finished."""

from dataclasses import replace

from gpu_warden.core.idleness import LONGEST_GAP, Edge, Unknown, covers
from gpu_warden.core.signals import Series
from gpu_warden.core.tags import Marker, Role

from .decision import HostDecision
from .idleness import blind
from .observation import MARKER_GRACE, HostObservation, Need, require
from .state import StopCause
from .warning import ladder


def live_marker(observation: HostObservation) -> Marker | Unknown | None:
    """The marker, unless it is from an earlier boot or GPU work has followed it."""
    marker = observation.policy.marker
    if not marker or observation.policy.role is not Role.TRAINING or marker.at < observation.host.booted:
        return None
    after, limit = marker.at + MARKER_GRACE, observation.settings.idle.gpu_percent

    def worked(signal: Series) -> bool:
        return any(minute.at > after and minute.value >= limit for minute in signal.points)

    signal = require(observation.recent_gpu, Need.RECENT_GPU)
    if signal.since > after and not (worked(signal) or signal.failed):
        signal = require(observation.peak_since_marker, Need.PEAK_SINCE_MARKER)
    if worked(signal):
        return None
    return Unknown("the query for its GPU metrics failed") if signal.failed else marker


def judge_marker(decision: HostDecision, marker: Marker) -> HostDecision:
    observation, now = decision.observation, decision.now
    cause = StopCause.SUCCEEDED if marker.succeeded else StopCause.FAILED
    reason = f"Its job {cause} at {decision.when(marker.at)}."
    if (warned := decision.state.warned) and marker.at > warned.at + LONGEST_GAP:
        decision = decision.cancel_warning("Another job has finished on it since its warning.")
    decision = replace(decision, cause=cause, evidence={"marker": str(marker)}, reason=reason)
    if not decision.state.warned and not decision.state.retirement:
        return ladder(decision)
    quiet = observation.activity_quiet()
    if isinstance(quiet, Unknown):
        return blind(decision, quiet)
    recent = require(observation.recent_gpu, Need.RECENT_GPU).points
    if recent and recent[-1].value >= observation.settings.idle.gpu_percent:
        return ladder(decision, delay="its GPUs are still busy")
    if quiet.busy_now:
        return ladder(decision, delay=f"it is still busy: {quiet.work}")
    if not covers(observation.activity_signals(), marker.at, now):
        return ladder(decision, delay="CPU, network and disk readings from after that have not arrived")
    retirement = decision.state.retirement
    if retirement and quiet.edge is Edge.WORK and quiet.since > retirement.since:
        decision = decision.called_off(f"It was busy after its snapshot began: {quiet.work}.")
    return ladder(decision)

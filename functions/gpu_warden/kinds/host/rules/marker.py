"""A training host that says its job has finished."""

from dataclasses import replace

from gpu_warden.core import idleness as signals
from gpu_warden.core.idleness import GpuSignal, Unknown
from gpu_warden.core.tags import Marker, Role

from .decision import Decision
from .idleness import blind
from .observation import MARKER_GRACE, Need, Sight, need
from .state import Basis
from .warning import ladder


def live_marker(sight: Sight) -> Marker | Unknown | None:
    """The marker, unless it is from an earlier boot or GPU work has followed it."""
    marker = sight.policy.marker
    if not marker or sight.policy.role is not Role.TRAINING or marker.at < sight.host.booted:
        return None
    after, limit = marker.at + MARKER_GRACE, sight.settings.idle.gpu_percent

    def worked(signal: GpuSignal) -> bool:
        return any(minute.at > after and minute.peak >= limit for minute in signal.minutes)

    signal = need(sight.recent_gpu, Need.RECENT_GPU)
    if signal.since > after and not (worked(signal) or signal.failed):
        signal = need(sight.peak_since_marker, Need.PEAK_SINCE_MARKER)
    if worked(signal):
        return None
    return Unknown("the query for its GPU metrics failed") if signal.failed else marker


def judge_marker(decision: Decision, marker: Marker) -> Decision:
    sight, now = decision.sight, decision.now
    basis = Basis.SUCCEEDED if marker.succeeded else Basis.FAILED
    reason = f"Its job {basis} at {decision.when(marker.at)}."
    if (warned := decision.state.warned) and marker.at > warned.at + signals.LONGEST_GAP:
        decision = decision.unwarned("Another job has finished on it since its warning.")
    decision = replace(decision, basis=basis, evidence={"marker": str(marker)}, reason=reason)
    if not decision.state.warned and not decision.state.retirement:
        return ladder(decision)
    activity = need(sight.activity, Need.ACTIVITY)
    quiet = signals.activity_quiet(activity, sight.host.booted, sight.settings.idle, now)
    if isinstance(quiet, Unknown):
        return blind(decision, quiet)
    recent = need(sight.recent_gpu, Need.RECENT_GPU).minutes
    if recent and recent[-1].peak >= sight.settings.idle.gpu_percent:
        return ladder(decision, delay="its GPUs are still busy")
    if quiet.busy_now:
        return ladder(decision, delay=f"it is still busy: {quiet.work}")
    if not signals.covers(activity, marker.at, now):
        return ladder(decision, delay="CPU, network and disk readings from after that have not arrived")
    retirement = decision.state.retirement
    if retirement and quiet.edge is signals.Edge.WORK and quiet.since > retirement.since:
        decision = decision.called_off(f"It was busy after its snapshot began: {quiet.work}.")
    return ladder(decision)

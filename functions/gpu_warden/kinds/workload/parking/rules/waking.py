"""Waking what we parked: for its hours, on request or after an opt-out. Also telling who else has woken it."""

from dataclasses import replace
from datetime import datetime

from gpu_warden.core.decision import Action
from gpu_warden.core.history import Event
from gpu_warden.core.hours import MOST_UNUSED
from gpu_warden.core.tags import Role, is_silenced
from gpu_warden.core.units import MINUTE, plural
from gpu_warden.core.verdict import Verdict

from ...findings.workloads import CRASH_LOOP
from ...model.decision import PODS_FOLLOW, WorkloadDecision
from ...model.facts import Pod
from ...model.recipes import KEDA, KUEUE, REPLICAS
from ...model.state import Park, Wake
from ...model.switch import Switch

CALL_TAKES = MINUTE  # a scan that began this soon after a call may be from before it
PENDING_FOR = 15 * MINUTE  # longer than a new node takes
STEADY_AFTER = 10 * MINUTE  # since its last crash
_WHY_NO_PODS = {
    KEDA: "KEDA starts them only for an active trigger, or for its minReplicaCount while no trigger fails.",
    KUEUE: "It may be waiting in its Kueue queue.",
}
QUICK = 15 * MINUTE
MOST_QUICK = 3
REVERTED = "reverted"
ARGO = "argo"
FLUX = "flux"
_NAMES = {ARGO: "Argo CD", FLUX: "Flux"}
# By how the name of the field's manager begins.
_GITOPS = {"argocd": ARGO, "kustomize-controller": FLUX, "helm-controller": FLUX}
_PEOPLES_TOOLS = ("kubectl", "k9s", "mozilla", "dashboard", "headlamp", "lens", "node-fetch")
_NEVER_FROM_ZERO = ("gpu-warden", "kube-controller-manager")  # an HPA only follows somebody else's wake
_FIXES = {
    ARGO: "In its Application, add ignoreDifferences for {field}, and the sync option RespectIgnoreDifferences=true.",
    FLUX: "Take {field} out of its manifest in Git. For a HelmRelease, add it to driftDetection.ignore.",
}
_ANY_FIX = "If a program did that, make it ignore {field}. If it must keep running, snooze it."


def judge_parked(decision: WorkloadDecision) -> WorkloadDecision:
    """Only the morning wake of a dev workload waits for a pause to end. Every other wake is a `RELEASE`."""
    park = decision.state.park
    assert park
    if park.is_eviction:
        return decision.keep(Verdict.STOPPED, f"It was evicted at {decision.when(park.at)}. {park.reason}")
    if why := _why_released(decision, park):
        return decision.still_refused().do(Action.RELEASE, Verdict.STARTING, why)
    hours = decision.waking_hours if decision.may_be_changed else None
    if hours and not park.for_hours:  # it has been given them since, and an opt-out must now wake it
        park = replace(park, for_hours=True)
        decision = decision.with_state(park=park)
    if hours and _have_opened(decision, park):
        action = Action.RELEASE if decision.role is Role.INFERENCE else Action.START
        return decision.still_refused().do(action, Verdict.STARTING, "Its working hours are beginning.")
    reason = f"It was parked at {decision.when(park.at)}. {park.reason}".strip()
    decision = decision.without_refusal().keep(Verdict.PARKED, reason, decision.restart_time() if hours else None)
    if decision.observation.is_uninstalling and not is_silenced(decision.resource.tags):
        reason = f"{reason} gpu-warden is being removed, and wakes only what its hours would have woken."
        return decision.with_finding("left", "stays parked", reason, f"To wake it: {park.command}")
    if decision.may_be_changed and not decision.live.shows(park):
        # Without its note, the cluster would refuse the wake after an opt-out.
        return decision.with_state(park=replace(park, waking="")).do(Action.RELEASE, Verdict.PARKED, reason)
    if decision.may_be_changed and decision.role is Role.DEV and park.unused_mornings >= MOST_UNUSED:
        reason = f"Nobody used it on the last {MOST_UNUSED} mornings that it was woken."
        advice = f"After you wake it once yourself, it is woken each morning again: {park.command}"
        return decision.with_finding("unused", "is no longer woken in the morning", reason, advice)
    if decision.may_be_changed or decision.policy.problem or is_silenced(decision.resource.tags):
        return decision
    reason = f"{reason} It has opted out since, and had no hours to wake it."
    return decision.with_finding("untagged", "stays parked", reason, f"To wake it: {park.command}")


def with_overdue_wake(decision: WorkloadDecision, advice: str) -> WorkloadDecision:
    """For a workload that cannot be seen, as its reason says. Only what is stored is asked."""
    park = decision.state.park
    is_held = decision.policy.role is Role.DEV and decision.policy.why_dry_run
    if not (park and (park.asked_by or (park.for_hours and not is_held and _have_opened(decision, park)))):
        return decision
    reason = f"It is due to be woken. {decision.reason}"
    return decision.with_finding("unchecked", "cannot be woken", reason, f"{advice} To wake it: {park.command}".strip())


def tidy_up(decision: WorkloadDecision) -> WorkloadDecision | None:
    """Our note goes once somebody else has ended the park, unless removing it could restart the pods."""
    switch = decision.live.switch
    if not (switch and switch.note) or (switch.recipe.annotates_pods and not switch.is_off):
        return None
    wake = decision.state.wake
    if wake and decision.cluster.at < wake.at + CALL_TAKES and switch.is_off:
        return decision.keep_all_findings_open().keep(Verdict.CHANGING, "It has only just been woken.")
    if switch.is_as_parked_at(switch.note.at) and not switch.recipe.annotates_pods:  # from a backup or a rollback
        reason = "It is stopped, and gpu-warden's annotation on it is old, so somebody else may have stopped it."
        advice = f"To wake it: {decision.live.wake_command(switch.note.was, switch.note.at)}"
        return decision.keep(Verdict.STOPPED, reason).with_finding("old note", "will not be woken", reason, advice)
    reason = "It is no longer parked, so gpu-warden's annotation is removed."
    return decision.keep_all_findings_open().still_refused().do(Action.RELEASE, Verdict.CHANGING, reason)


def intend_wake(decision: WorkloadDecision) -> WorkloadDecision:
    park = decision.state.park
    if not (park and decision.verdict is Verdict.STARTING):
        return decision
    for_hours = not _why_released(decision, park)
    return decision.with_state(park=replace(park, waking=decision.reason, waking_for_hours=for_hours))


def confirm_wake(decision: WorkloadDecision, at: datetime) -> WorkloadDecision:
    park = decision.state.park
    assert park
    wake = Wake(
        at=decision.now,
        parked_at=park.at,
        for_hours=park.waking_for_hours,
        is_awaited=True,
        unused_mornings=park.unused_mornings,
    )
    was_late = decision.state.refusal is not None
    decision = decision.without_refusal().with_state(park=None, wake=wake)
    decision = decision.with_history(Event.STARTED, park.waking, at=at)
    if wake.for_hours and not was_late:
        return decision
    return decision.with_news("woken", "was woken", park.waking, PODS_FOLLOW)


def follow_wake(decision: WorkloadDecision) -> WorkloadDecision:
    """Reports a wake that brings no pods, or pods that find no node or keep crashing."""
    wake = decision.state.wake
    live = decision.live
    if not (wake and wake.is_awaited and live.switch) or decision.state.park or live.cluster.at <= wake.at:
        return decision
    pending = [pod for pod in live.pods if pod.gpus and not pod.node]
    # A run may have ended between two scans, and a RayCluster may need only its head.
    has_new_pods = live.cluster.newest_pods.get(live.owner, wake.parked_at) > wake.parked_at
    if has_new_pods and not pending:
        wake = replace(wake, had_pods=True)
        decision = decision.with_state(wake=wake)
    may_be_done = wake.had_pods and live.switch.recipe.path != REPLICAS
    lacks_pods = not (live.switch.is_off or live.holders or pending or has_new_pods or may_be_done)
    is_early = decision.now < wake.at + PENDING_FOR
    crashing = [pod.name.name for pod in live.holders if _keeps_crashing(pod, decision.now)]
    if not (pending or lacks_pods or crashing or is_early):
        return decision.with_state(wake=replace(wake, is_awaited=False))
    if is_early or is_silenced(decision.resource.tags):
        return decision
    why = _WHY_NO_PODS.get(live.switch.recipe, "A quota may forbid them, or its operator be down.")
    found = f"it has no pods. {why}"
    if pending:
        found = f"it still has {plural(len(pending), 'pod')} Pending. {pending[0].why_pending}".strip()
    advice = "Check that the cluster has free GPUs or can add a node. `kubectl get events` shows more."
    if crashing:
        found, advice = f"its pod {crashing[0]} keeps crashing.", "Read that pod's logs."
    reason = f"It was woken at {decision.when(wake.at)}, but {found}"
    return decision.with_finding("start-failed", "was woken, but cannot start", reason, advice)


def _keeps_crashing(pod: Pod, now: datetime) -> bool:
    """A scan may fall between two crashes."""
    return pod.waits_for == CRASH_LOOP or bool(pod.crashed_again and now - pod.crashed_again < STEADY_AFTER)


def _have_opened(decision: WorkloadDecision, park: Park) -> bool:
    """Says whether its hours have opened since that park. A server's open early, so that it can warm up."""
    hours = decision.policy.hours
    if not hours or decision.policy.role is Role.INFERENCE:
        return not decision.is_night(decision.now)
    has_opened = hours.is_open(decision.now) and (hours.last_opening(decision.now) or park.at) > park.at
    return has_opened and not hours.stop_only


def _why_released(decision: WorkloadDecision, park: Park) -> str:
    hours = decision.policy.hours
    if park.asked_by:
        return f"{park.asked_by} asked to wake it."
    if decision.observation.is_uninstalling and (park.for_hours or decision.waking_hours):
        return "gpu-warden is being removed, so nothing else would wake it."
    if not park.for_hours or (decision.may_be_changed and decision.waking_hours):
        return ""
    if decision.policy.role is Role.DEV and hours and hours.stop_only:
        return ""
    return "Its label or its hours have changed, so nothing else would wake it."


def gitops_tool(switch: Switch) -> str:
    return next((tool for prefix, tool in _GITOPS.items() if switch.set_by.startswith(prefix)), "")


def why_reverted(switch: Switch, quick_in_a_row: int) -> str:
    """Empty if it was a person. Nobody's name stays on a field that was removed, and a script may use kubectl."""
    if tool := gitops_tool(switch):
        return f"{_NAMES[tool]} started it again after it was parked."
    if quick_in_a_row and switch.set_by and not switch.set_by.lower().startswith((*_PEOPLES_TOOLS, *_NEVER_FROM_ZERO)):
        return f'The program "{switch.set_by}" started it again after it was parked.'
    is_habit = quick_in_a_row >= MOST_QUICK
    return f"The last {MOST_QUICK} times that it was parked, it was woken within minutes." if is_habit else ""


def with_revert_finding(decision: WorkloadDecision) -> WorkloadDecision:
    """It stays open, and so is said once, until the label is taken off or set to `watch`."""
    reverted = decision.state.reverted
    switch = decision.live.switch
    if not (reverted and switch and (decision.may_be_changed or decision.policy.problem)):
        return decision.with_state(reverted="", reverted_by="") if reverted else decision
    fix = _FIXES.get(decision.state.reverted_by, _ANY_FIX)
    field = switch.recipe.pointer
    advice = f"{fix.format(field=field)} To allow parking again, set its label to watch for ten minutes, and then back."
    reason = f"{reverted} No saving is counted for that time."
    return decision.with_finding(REVERTED, "will not be parked again", reason, advice)

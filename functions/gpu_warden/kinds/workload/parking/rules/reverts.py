"""Telling a program that undoes a park from a person who wakes a workload."""

from gpu_warden.core.units import MINUTE

from ...model.decision import WorkloadDecision
from ...model.switch import Switch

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

"""Telling a program that undoes a park from a person who wakes a workload."""

from gpu_warden.core.units import MINUTE

from .decision import WorkloadDecision
from .state import Wake
from .switch import Switch

QUICK = 15 * MINUTE
ARGO = "Argo CD"
FLUX = "Flux"
# By how the name of the field's manager begins.
_GITOPS = {"argocd": ARGO, "kustomize-controller": FLUX, "helm-controller": FLUX}
_PEOPLES_TOOLS = ("kubectl", "k9s", "Mozilla", "dashboard", "node-fetch")
_FIXES = {
    ARGO: "In its Application, add ignoreDifferences for {field}, and the sync option RespectIgnoreDifferences=true.",
    FLUX: "Take {field} out of its manifest in Git. For a HelmRelease, add it to driftDetection.ignore.",
}
_ANY_FIX = "Have that program leave {field} alone."


def who_reverted(switch: Switch, last_wake: Wake | None, *, is_quick: bool) -> str:
    """Empty if it was a person. Nobody's name stays on a field that was removed."""
    if tool := next((name for prefix, name in _GITOPS.items() if switch.set_by.startswith(prefix)), ""):
        return tool
    if is_quick and switch.set_by and not switch.set_by.startswith(_PEOPLES_TOOLS):
        return f'The program "{switch.set_by}"'
    return "For the second time in a row, something soon" if is_quick and last_wake and last_wake.was_quick else ""


def with_revert_finding(decision: WorkloadDecision) -> WorkloadDecision:
    """It stays open, and so is said once, until the label is taken off or set to `watch`."""
    reverted = decision.state.reverted
    switch = decision.look.switch
    if not (reverted and switch and (decision.may_be_changed or decision.policy.problem)):
        return decision.with_state(reverted="") if reverted else decision
    fix = next((fix for tool, fix in _FIXES.items() if reverted.startswith(tool)), _ANY_FIX)
    field = "/" + "/".join(key.replace("/", "~1") for key in switch.recipe.path)  # as Argo CD and Flux name one
    advice = (
        f"{fix.format(field=field)} Then set its label to gpu-warden=watch for ten minutes, to have it parked again."
    )
    reason = f"{reverted} No saving is counted for that park."
    return decision.with_finding("reverted", "is no longer parked, because a park was undone", reason, advice)

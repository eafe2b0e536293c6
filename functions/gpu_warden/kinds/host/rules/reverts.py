"""Standing down where something starts a host again right after each of our stops."""

from gpu_warden.core.tags import ROLE, Role
from gpu_warden.core.units import MINUTE

from .decision import HostDecision

QUICK = 35 * MINUTE  # a scheduler may look only every half hour
MOST_QUICK = 3
REVERTED = "reverted"
WHY_REVERTED = f"something started it again soon after each of our last {MOST_QUICK} stops, and we saw no use of it"
REVERT_FIX = (
    "It is not stopped again. CloudTrail's StartInstances events show what starts it, such as an enforced schedule. "
    f"Once that is changed, set its {ROLE} tag to watch for ten minutes, and then back."
)


def keep_revert_open(decision: HostDecision) -> HostDecision:
    """So that it is said once, however often the host works or is stopped by others."""
    if not decision.state.is_reverted:
        return decision
    if decision.policy.role is Role.WATCH:
        return decision.with_state(is_reverted=False)
    return decision.keep_finding_open(REVERTED)

"""For `doctor`: what would keep a dev endpoint from being switched off, however long it went unused."""

from collections.abc import Iterator, Sequence

from gpu_warden.core.facts.signals import Signal
from gpu_warden.core.finding import Finding
from gpu_warden.core.stopping.idleness import Unknown, idle_since
from gpu_warden.core.tags import NEVER
from gpu_warden.core.units import MINUTE
from gpu_warden.core.verdict import Verdict

from ...rules.decision import EndpointDecision
from .definition import obstacles
from .idleness import UNDELETABLE, blind_finding
from .readings import Sources

RECENT = 30 * MINUTE  # of its metrics are read, and a newer endpoint may not have sent any yet


def is_worth_diagnosing(decision: EndpointDecision) -> bool:
    endpoint = decision.observation.endpoint
    is_running = endpoint.status == "InService" and any(unit.running for unit in endpoint.units)
    is_left_out = decision.policy.idle_after == NEVER or decision.verdict is Verdict.REPORT_ONLY
    return bool(decision.state.use) and is_running and not is_left_out


def diagnose(decision: EndpointDecision, signals: Sequence[Signal], sources: Sources | None) -> Iterator[Finding]:
    """One that scales to zero has no sources, since it is never deleted."""
    start = decision.now - RECENT
    quiet = idle_since(signals, start, decision.now)
    if isinstance(quiet, Unknown) and decision.observation.endpoint.created <= start:
        yield blind_finding(quiet)
    for obstacle in obstacles(decision.observation, sources) if sources else ():
        yield Finding(UNDELETABLE, "is never deleted", f"It is never deleted. {obstacle.reason}", obstacle.advice)

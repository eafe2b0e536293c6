"""For `doctor`: what would keep a group up tonight, whatever the time is now."""

from collections.abc import Iterator
from itertools import islice

from gpu_warden.core.decision import REFUSED
from gpu_warden.core.finding import Finding
from gpu_warden.core.stopping.idleness import Unknown
from gpu_warden.core.verdict import Verdict

from .closing import BLIND_AFTER, blind_finding, quiet_spells
from .coming_back import NOT_BACK
from .decision import GroupDecision
from .obstacles import Nightly, once_it_is_quiet

_LISTED_BY_DOCTOR = (REFUSED, NOT_BACK, "scheduler", Nightly.NO_GPU, Nightly.UNCHECKED)


def is_worth_diagnosing(decision: GroupDecision) -> bool:
    """Whether it may have obstacles that its decision did not get to."""
    is_unjudged = decision.verdict in (Verdict.MANAGED, Verdict.WORKING, Verdict.QUIET)
    return is_unjudged and bool(decision.observation.members)


def diagnose(decision: GroupDecision) -> Iterator[Finding]:
    observation = decision.observation
    if decision.verdict in (Verdict.NOT_MANAGED, Verdict.BLOCKED, Verdict.UNKNOWN):
        yield from (finding for finding in decision.findings if finding.code not in _LISTED_BY_DOCTOR)
    elif is_worth_diagnosing(decision):
        spells = quiet_spells(observation)
        has_had_time = decision.started and decision.now >= decision.started + BLIND_AFTER
        if isinstance(spells, Unknown) and has_had_time:
            yield blind_finding(spells)
        yield from islice(once_it_is_quiet(observation, decision.group), 1)

"""Times, policies and readings for the tests that call rules directly."""

from datetime import UTC, datetime, time

from gpu_warden.core.facts.signals import Point
from gpu_warden.core.observation import Observation
from gpu_warden.core.policy import resolve_policy
from gpu_warden.core.resource import Resource
from gpu_warden.core.settings.checking import parse_settings
from gpu_warden.core.stopping.countdown import CountdownDecision
from gpu_warden.core.stopping.scheduled_stop import ScheduledStopState

DAYS = {"Mon": 11, "Tue": 12, "Wed": 13, "Thu": 14, "Fri": 15, "Sat": 16, "Sun": 17}
DEV = {"gpu-warden": "dev"}
OFFICE_HOURS = {"gpu-warden:hours": "Mon-Fri 08:00-20:00"}


def at(text):
    """`10:00` on a Tuesday in January 2027, or `Fri 10:00:30` in the same week. In UTC."""
    day, _, clock = text.rpartition(" ")
    return datetime.combine(datetime(2027, 1, DAYS[day or "Tue"], tzinfo=UTC), time.fromisoformat(clock), UTC)


def policy(tags=DEV, *, now="10:00", settings="", **options):
    return resolve_policy(tags, parse_settings(settings), at(now), **options)


def points(*, start, end, period, values=None):
    """One for each period that has ended by `end`. They are 0, except for `values`, which is keyed by time."""
    given = {at(moment): value for moment, value in (values or {}).items()}
    starts = (start + number * period for number in range((end - start) // period))
    return [Point(moment, given.get(moment, 0)) for moment in starts]


def blank_decision(now="10:00", *, tags=DEV, **options):
    observation = Observation(
        resource=Resource("i-1"), policy=policy(tags, now=now, **options), state=ScheduledStopState(), now=at(now)
    )
    return CountdownDecision.about(observation)


def delivered(decision):
    """The state that is stored once Slack has accepted the decision's warning."""
    assert decision.warning, decision.reason
    return decision.delivered(decision.now, None).state


def findings(decision):
    return [finding.key for finding in decision.findings]

"""An endpoint with one inference component of three copies, and what our writes do to its autoscaling."""

from dataclasses import replace

from gpu_warden.core.tags import Limits
from gpu_warden.kinds.endpoint.rules.decision import EndpointObservation
from gpu_warden.kinds.endpoint.rules.facts import WAKE, Endpoint, Fleet, Scaling, Unit, UnitType
from gpu_warden.kinds.endpoint.rules.lifecycle import decide
from gpu_warden.kinds.endpoint.rules.state import EndpointState
from gpu_warden.kinds.endpoint.rules.writes import Verb
from tests.core.builders import OFFICE_HOURS, at, policy

UNIT = "inference-component/chat"
ON_DEMAND = {"gpu-warden": "inference", **OFFICE_HOURS}
CLOSED = {**ON_DEMAND, "gpu-warden:after-hours": "closed"}
OWNERS = Scaling(limits=Limits(2, 4))
UNREGISTERED = Scaling()


def look(
    now,
    *,
    tags=ON_DEMAND,
    state=None,
    scaling=OWNERS,
    count=3,
    kind=UnitType.COMPONENT,
    status="InService",
    failed=False,
    **options,
):
    created = at("Mon 09:00")
    fleet = Fleet(variant="main", instances=count, type="ml.g5.xlarge", gpus=1, hourly=1.4, floor=0)
    unit = Unit(
        id=UNIT,
        name="chat",
        endpoint="llm",
        kind=kind,
        fleet=fleet,
        created=created,
        desired=count,
        running=count,
        failed=failed,
    )
    endpoint = Endpoint(name="llm", status=status, created=created, tags=tags, fleets=(fleet,), units=(unit,))
    observation = EndpointObservation(
        resource=endpoint.resource(),
        policy=policy(tags, now=now, **options),
        state=state or EndpointState(),
        now=at(now),
        endpoint=endpoint,
        scalings={UNIT: scaling},
    )
    return decide(observation)


def writes(decision):
    return [write for _, write in decision.writes]


def stages(decision):
    """The autoscaling before the first write, and after each."""
    scalings = [decision.observation.scaling(UNIT)]
    for write in writes(decision):
        scalings.append(_written(scalings[-1], write))
    return scalings


def managed(now="21:00", **options):
    """The state and the autoscaling once it has been taken on."""
    first = look(now, **options)
    second = look(now, **{**options, "state": first.state, "scaling": stages(first)[-1]})
    assert not second.writes
    return {"state": second.state, "scaling": stages(second)[-1]}


def _written(scaling, write):
    match write.verb:
        case Verb.SET_LIMITS:
            return replace(scaling, limits=write.value)
        case Verb.TRACK:
            return replace(scaling, tracking=write.value)
        case Verb.WAKE:
            return replace(scaling, wake_policy=True, wake_alarm=True, wakes=True)
        case Verb.SCHEDULE:
            return replace(scaling, actions={**scaling.actions, write.name: write.value})
        case Verb.UNSCHEDULE:
            return replace(
                scaling, actions={name: action for name, action in scaling.actions.items() if name != write.name}
            )
        case Verb.DELETE_POLICY if write.name == WAKE:
            return replace(scaling, wake_policy=False, wakes=False)
        case Verb.DELETE_POLICY:
            return replace(scaling, tracking=None)
        case Verb.DELETE_ALARM:
            return replace(scaling, wake_alarm=False, wakes=False)
        case Verb.DEREGISTER:
            return Scaling(wake_alarm=scaling.wake_alarm)
        case Verb.RESIZE:
            return scaling

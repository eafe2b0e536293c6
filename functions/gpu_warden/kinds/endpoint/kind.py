"""Endpoints: read them all; where a write is due, read afresh, store the intent, write, and look again."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from gpu_warden.aws.clients import FAILURES, code_of, describe
from gpu_warden.core.record import Record
from gpu_warden.core.resource import Resource
from gpu_warden.core.tags import ENDPOINT_ROLES, Tags, read_policy
from gpu_warden.core.verdict import Verdict
from gpu_warden.engine.claim import ClaimedRecord, close, load
from gpu_warden.engine.deployment import Deployment
from gpu_warden.engine.notify import notify
from gpu_warden.engine.run import Run, log, now
from gpu_warden.store.control import read_control

from .rules.decision import GONE, EndpointDecision, EndpointObservation
from .rules.facts import PREFIX, Endpoint, Scaling
from .rules.lifecycle import decide
from .rules.state import EndpointState
from .rules.steps import Verb

EndpointCase = ClaimedRecord[EndpointDecision]
_TRY_LATER = ("in-progress", "inservice", "concurrentupdate")


def manage_endpoints(run: Run, only: Collection[str] | None = None) -> list[EndpointCase]:
    """`only` holds names as an event gives them, perhaps in lower case."""
    cases, until = list(survey_endpoints(run, only)), run.share(0.8)
    # Giving an endpoint back is more urgent than taking one on.
    for case in sorted(cases, key=lambda case: case.decision.verdict is not Verdict.RESTORING):
        if _is_eventful(case):
            with run.isolated(case.id):
                case.lost = True  # what the bulk reading suggested is never stored
                if run.has_time(until):
                    _attend(case)
    notify(run, cases)
    close(run, cases)
    return cases


def survey_endpoints(run: Run, only: Collection[str] | None = None, *, acting: bool = True) -> Iterator[EndpointCase]:
    deployment = run.deployment
    named = None if only is None else _resolve(deployment, only)
    ids = None if named is None else [PREFIX + name for name in named]
    records, busy = load(run, deployment.endpoint_records, ids, acting=acting)
    tags: dict[str, Tags | None] = dict(_opted_in(deployment)) if named is None else dict.fromkeys(named)
    tags = {key.removeprefix(PREFIX): None for key in records} | tags
    scalings, moment = deployment.scaling.read() if named is None and tags else None, now()
    paused, until = read_control(deployment.table).paused, run.share(0.6)
    for name in _in_turn(sorted(tags)):
        record = records.get(PREFIX + name) or deployment.endpoint_records.new(Resource(PREFIX + name, name))
        if PREFIX + name in busy or not run.has_time(until):
            continue
        with run.isolated(record.resource.id):
            observation = _see(deployment, record, paused, tags[name], scalings)
            decision = decide(replace(observation, now=moment) if scalings else observation)
            log.info(decision.reason, extra={"resource": record.resource.id, "verdict": decision.verdict})
            yield ClaimedRecord(run, deployment.endpoint_records, record, decision)


def _opted_in(deployment: Deployment) -> Iterator[tuple[str, Tags]]:
    for name, tags in deployment.endpoints.listed().items():
        policy = read_policy(tags, ENDPOINT_ROLES, deployment.settings.timezone, now())
        if policy.role or policy.problem:
            yield name, tags


def _resolve(deployment: Deployment, names: Collection[str]) -> list[str]:
    if len(deployment.endpoint_records.load(PREFIX + name for name in names).records) == len(names):
        return list(names)
    wanted = {name.lower() for name in names}
    return [name for name in deployment.endpoints.listed() if name.lower() in wanted]


def _in_turn(names: list[str]) -> list[str]:
    """Each run begins somewhere else, so that none is always the one that time runs out for."""
    first = int(now().timestamp()) // 300 * 97 % max(1, len(names))
    return names[first:] + names[:first]


def _see(
    deployment: Deployment,
    record: Record[EndpointState],
    paused: bool,
    tags: Tags | None = None,
    scalings: Mapping[str, Scaling] | None = None,
) -> EndpointObservation:
    name, settings = record.resource.id.removeprefix(PREFIX), deployment.settings
    endpoint = deployment.endpoints.describe(name, tags) or Endpoint(name, GONE, now())
    if scalings is None:
        scalings = deployment.scaling.read({*record.state.units, *(unit.id for unit in endpoint.units)})
    short = [
        unit.id
        for unit in endpoint.units
        if (state := record.state.units.get(unit.id)) and state.day and unit.running < state.day.low
    ]
    policy = read_policy(endpoint.tags, ENDPOINT_ROLES, settings.timezone, now())
    is_open = policy.hours and policy.hours.is_open(now())
    activity = {unit: deployment.scaling.last_activity(unit) for unit in short if is_open}
    return EndpointObservation(
        endpoint, scalings, policy, record.state, settings, now(), record.snooze_until, paused, activity
    )


def _is_eventful(case: EndpointCase) -> bool:
    """Whether more would happen than noting that all is well. Bulk readings are too old to go on for that."""
    decision, before = case.decision, case.record.state.units
    originals = {key: (one.original, one.yielded) for key, one in decision.state.units.items()}
    return bool(decision.steps or decision.news) or originals != {k: (v.original, v.yielded) for k, v in before.items()}


def _attend(case: EndpointCase) -> None:
    deployment = case.run.deployment
    case.decision = decide(_see(deployment, case.record, read_control(deployment.table).paused))
    case.lost = False
    if not case.decision.steps:
        return
    case.decision = case.decision.keep_all_findings_open()  # a refusal stays open until its write has been tried again
    case.claim()
    refusals = _apply(case)
    observation = case.decision.observation
    scalings = deployment.scaling.read({*observation.scalings, *case.decision.state.units})
    # A scheduled action may have fired while it was being given back, and there is no later chance to see that.
    fresh = case.decision.verdict is Verdict.RESTORING and deployment.endpoints.describe(
        observation.endpoint.name, observation.endpoint.tags
    )
    endpoint = _resized(fresh or observation.endpoint, case.decision, refusals)
    case.decision = decide(
        replace(observation, endpoint=endpoint, scalings=scalings, state=case.record.state, now=now())
    )
    for unit_id, why in refusals.items():
        if why:
            advice = "It is tried again at every run."
            case.decision = case.decision.with_finding(
                f"refused: {unit_id}", "could not be scaled", f"AWS refused: {why}", advice
            )
    case.release()


def _apply(case: EndpointCase) -> dict[str, str]:
    """By unit, why its steps were broken off. The text is empty where waiting will mend it."""
    deployment, refusals = case.run.deployment, dict[str, str]()
    units = {unit.id: unit for unit in case.decision.observation.endpoint.units}
    for unit_id, step in case.decision.steps:
        if unit_id in refusals:
            continue
        try:
            if step.verb is Verb.RESIZE and isinstance(step.value, int):
                deployment.endpoints.resize(units[unit_id], step.value)
            else:
                deployment.scaling.apply(unit_id, step, units.get(unit_id))
        except FAILURES as error:
            busy = any(sign in f"{code_of(error)} {error}".lower() for sign in _TRY_LATER)
            refusals[unit_id] = "" if busy else describe(error)
    return refusals


def _resized(endpoint: Endpoint, decision: EndpointDecision, refusals: Collection[str]) -> Endpoint:
    """As it will be once the accepted writes take effect, which SageMaker takes minutes to show."""
    counts = {unit: step.value for unit, step in decision.steps if isinstance(step.value, int) and unit not in refusals}
    return replace(
        endpoint, units=tuple(replace(one, desired=counts.get(one.id, one.desired)) for one in endpoint.units)
    )

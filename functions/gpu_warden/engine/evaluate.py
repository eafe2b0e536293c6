"""Evaluating resources: list them, load their records, read what the rules ask for, and decide. It changes nothing."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import Enum
from typing import Any, Generic

from gpu_warden.clock import now
from gpu_warden.core.decision import Decided, Decision
from gpu_warden.core.observation import Missing
from gpu_warden.core.record import Record
from gpu_warden.core.resource import Resource, by_price
from gpu_warden.core.stopping.dry_run import apply_dry_run, follow_would_stop
from gpu_warden.log import log

from .kind import AnyKind, Fetching, Grouping, Listed, Observed, RereadingKind, ResourceKind, Reusing
from .run import Run


@dataclass(frozen=True, kw_only=True)
class Evaluation(Generic[Listed, Decided]):
    listed: Mapping[str, Listed]
    records: Mapping[str, Record[Any]]
    decisions: Sequence[Decided]  # the most expensive first
    unjudged: set[str]  # another run has them, their record cannot be opened, or reading them failed
    unsaved: set[str] = field(default_factory=set)  # after a run: their new state could not be stored

    def has_stored(self, ids: Iterable[str]) -> bool:
        return (self.unjudged | self.unsaved).isdisjoint(ids)


def evaluate(
    run: Run,
    kind: ResourceKind[Listed, Any, Decided, Any],
    only: Collection[str] | None = None,
    *,
    acting: bool = False,
) -> Evaluation[Listed, Decided]:
    """With `acting`, it keeps off resources that another run has claimed."""
    run.acting = acting
    listed = dict(kind.discover(run, only))
    records, busy = _load(run, kind, None if only is None else {*only, *listed})
    listed |= kind.recall([record for resource_id, record in records.items() if resource_id not in listed])
    run.read_control()
    reading_ends = run.share(fraction=0.5)
    free = {resource_id: listing for resource_id, listing in listed.items() if resource_id not in busy}
    observations = list(_observe(run, kind, free, records, reading_ends))

    reusing = kind if acting and only is None and isinstance(kind, Reusing) else None
    reused = reusing.reusable(observations) if reusing else {}
    undecided = [observation for observation in observations if observation.resource.id not in reused]
    decided = _decide(run, kind, undecided, reading_ends)
    if reusing:
        reusing.remember(decided)
    decided = sorted([*decided, *reused.values()], key=lambda decision: by_price(decision.resource))

    unjudged = listed.keys() - {decision.resource.id for decision in decided}
    if isinstance(kind, Grouping):
        decided = list(kind.hold_for_group(decided, [listed[resource_id] for resource_id in unjudged]))
    decisions = [apply_dry_run(_with_would_stop(run, decision, records)) for decision in decided]
    for decision in decisions:
        if decision.resource.id not in reused:
            _log_decision(decision)
    return Evaluation(listed=listed, records=records, decisions=decisions, unjudged=unjudged | busy)


def decide_again(run: Run, kind: RereadingKind[Any, Any, Decided, Any], record: Record[Any]) -> Decided:
    run.read_control()
    return apply_dry_run(kind.decide(_located(run, kind, kind.observe_again(run, record))))


def _log_decision(decision: Decision[Any]) -> None:
    resource = decision.resource
    where = {"resource": resource.id, "kind": resource.kind, "account": resource.account, "region": resource.region}
    log.info(decision.reason, extra={**where, "verdict": decision.verdict})


def _with_would_stop(run: Run, decision: Decided, records: Mapping[str, Record[Any]]) -> Decided:
    record = records.get(decision.resource.id)
    stored = record.would_stop if record else None
    if stored or decision.policy.is_on_trial:
        with run.isolated(decision.resource.id):
            return follow_would_stop(decision, stored)
    return decision


def _load(run: Run, kind: AnyKind, only: Iterable[str] | None) -> tuple[dict[str, Record[Any]], set[str]]:
    """Returns the stored records, and the resources to keep off."""
    loaded = kind.records.load(only)
    for resource_id, why in loaded.foreign.items():
        run.fail(resource_id, f"Hands-off: {why}.")
    claimed = (resource_id for resource_id, record in loaded.records.items() if run.acting and record.claimed(now()))
    return loaded.records, {*loaded.foreign, *claimed}


def _observe(
    run: Run, kind: AnyKind, listed: Mapping[str, Any], records: Mapping[str, Record[Any]], until: datetime
) -> Iterator[Any]:
    moment = now()
    for resource_id in in_turn(sorted(listed)):
        if not run.has_time(until):
            return
        with run.isolated(resource_id):
            record = records.get(resource_id) or kind.records.new(Resource(resource_id))
            yield _located(run, kind, kind.observe(run, listed[resource_id], record, moment))


def _located(run: Run, kind: AnyKind, observation: Observed) -> Observed:
    account, region = run.deployment.account_id, run.deployment.clients.region
    link = kind.console_page(observation.resource.id).url(region)
    resource = replace(observation.resource, kind=kind.name, account=account, region=region, link=link)
    return replace(observation, resource=resource)


def in_turn(ids: list[str]) -> list[str]:
    """Each run begins somewhere else, so that none is always the one that time runs out for."""
    first = int(now().timestamp()) // 300 * 97 % max(1, len(ids))
    return ids[first:] + ids[:first]


def _decide(
    run: Run, kind: ResourceKind[Any, Observed, Decided, Any], observations: Sequence[Observed], until: datetime
) -> list[Decided]:
    decisions = []
    waiting: dict[Enum, list[Observed]] = defaultdict(list)
    while True:
        for observation in observations:
            with run.isolated(observation.resource.id):
                try:
                    decisions.append(kind.decide(observation))
                except Missing as missing:
                    if not isinstance(kind, Fetching):
                        raise
                    waiting[missing.need].append(observation)
        if not (waiting and isinstance(kind, Fetching)):
            return decisions
        # In the enum's order, resources at different stages still share calls.
        needs = type(next(iter(waiting)))
        need = next(member for member in needs if member in waiting)
        observations = kind.fetch(run, need, waiting.pop(need), until)

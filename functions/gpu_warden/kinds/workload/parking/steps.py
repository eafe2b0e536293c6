"""The calls behind each action on a workload, and the last read before them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from gpu_warden.clock import now
from gpu_warden.core.decision import Action, Refusal
from gpu_warden.core.verdict import Verdict
from gpu_warden.engine.kind import CallFailed, Overtaken, Step, stop_step
from gpu_warden.log import log

from ..cluster_api.api import Denied, KubeApi, path_of
from ..cluster_api.objects import Budgets
from ..cluster_api.owners import parse_metadata, parse_switch
from ..model.annotations import tags_on
from ..model.decision import LiveWorkload, WorkloadDecision
from ..model.facts import Broken, Pod, rbac_fix
from ..model.recipes import plural_of
from ..model.switch import Note, Patch, Switch
from .rules.parks import PARKS, note_for
from .rules.waking import confirm_wake, intend_wake
from .rules.warning import why_too_old

FORBIDDEN = 403
_CHANGED = (404, 409)
_PASSING = (401, 408, 429)


class WorkloadSteps:
    def __init__(self, api: KubeApi, cluster: str) -> None:
        self._api = api
        self._cluster = cluster
        self._versions: dict[str, str] = {}  # by uid, from the last read

    def by_action(self) -> dict[Action, Step[WorkloadDecision]]:
        wake = Step(intend=intend_wake, call=self._wake)
        return {Action.STOP: stop_step(PARKS, self._park), Action.START: wake, Action.RELEASE: wake}

    def objection(self, switch: Switch, note: Note) -> str:
        """The cluster checks the park as if it were real: our rights, its policies and, for a pod, its budgets."""
        try:
            self._send_park(switch, note, dry_run=True)
        except Denied as denied:
            return self._explained(denied)
        return ""

    def is_unchanged(self, decision: WorkloadDecision) -> bool:
        switch = decision.live.switch
        assert switch
        try:
            if decision.action is not Action.STOP:
                return self._is_same(switch)
            is_same = self._has_same_surroundings(decision.live, switch) and self._is_same(switch)
            return is_same and not why_too_old(decision, now())
        except Broken as broken:
            log.warning("It could not be read again: %s", broken, extra={"resource": decision.resource.id})
            return False

    def _has_same_surroundings(self, live: LiveWorkload, switch: Switch) -> bool:
        item = self._api.get(path_of("v1", "namespaces", name=switch.namespace))
        namespace = parse_metadata(item or {"metadata": {}})
        budgets = Budgets(self._api.list("poddisruptionbudgets", "policy/v1", namespace=switch.namespace))
        return (
            {**namespace.labels, **namespace.annotations} == live.cluster.namespace_tags(switch.namespace)
            and budgets.versions.issubset(live.cluster.budget_versions)
            and (not switch.workload or self._is_same(switch.workload))
            and all(map(self._has_same_tags, live.pods))
        )

    def _has_same_tags(self, pod: Pod) -> bool:
        item = self._api.get(path_of("v1", "pods", *pod.name))
        fresh = parse_metadata(item) if item else None
        return fresh is not None and tags_on(fresh.labels, fresh.annotations) == pod.own_tags

    def _is_same(self, switch: Switch) -> bool:
        item = self._api.get(_path(switch))
        if not item:
            return False
        fresh = parse_switch(item, switch.recipe, switch.api_version)
        self._versions[fresh.uid] = fresh.version
        return replace(fresh, workload=switch.workload) == switch

    def _park(self, decision: WorkloadDecision) -> None:
        switch = decision.live.switch
        assert switch
        with self._trying_to("evict" if switch.recipe.is_eviction else "park", decision):
            self._send_park(switch, note_for(decision, switch), dry_run=False)

    def _wake(self, decision: WorkloadDecision) -> WorkloadDecision:
        switch = decision.live.switch
        park = decision.state.park
        assert switch
        if not (park and park.waking):
            return self._correct_note(decision, switch)
        with self._trying_to("wake", decision):
            self._patch(switch, switch.wake_patch(park.was))
        return confirm_wake(decision, at=decision.now).keep(Verdict.STARTING, decision.reason).remembered()

    def _correct_note(self, decision: WorkloadDecision, switch: Switch) -> WorkloadDecision:
        """It is written again if a park has lost it, and otherwise removed."""
        park = decision.state.park
        patch = switch.tidy_patch()
        if park:
            note = Note(of=switch.full_name, at=park.at, was=park.was, replicas=park.replicas, for_hours=park.for_hours)
            patch = switch.park_patch(note)
        with self._trying_to("correct our note on", decision):
            self._patch(switch, patch)
        return decision.without_refusal().keep(decision.verdict, decision.reason).remembered()

    @contextmanager
    def _trying_to(self, verb: str, decision: WorkloadDecision) -> Iterator[None]:
        """Turns the cluster's errors into those that the engine knows."""
        try:
            yield
        except Broken as broken:
            raise CallFailed(Refusal(action=verb, message=broken.finding.reason), may_have_worked=True) from None
        except Denied as denied:
            if denied.status in _CHANGED:
                raise Overtaken from None
            is_lasting = decision.action is Action.STOP and denied.status not in _PASSING
            refusal = Refusal(verb, self._explained(denied), denied_at=decision.now if is_lasting else None)
            raise CallFailed(refusal, may_have_worked=False) from None

    def _send_park(self, switch: Switch, note: Note, *, dry_run: bool) -> None:
        if not switch.recipe.is_eviction:
            self._patch(switch, switch.park_patch(note), dry_run=dry_run)
            return
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"namespace": switch.namespace, "name": switch.name},
            "deleteOptions": {"preconditions": self._preconditions(switch, dry_run=dry_run)},
        }
        self._api.create(f"{_path(switch)}/eviction", eviction, dry_run=dry_run)

    def _patch(self, switch: Switch, patch: Patch, *, dry_run: bool = False) -> None:
        metadata = patch["metadata"] | self._preconditions(switch, dry_run=dry_run)
        self._api.patch(_path(switch), patch | {"metadata": metadata}, dry_run=dry_run)

    def _preconditions(self, switch: Switch, *, dry_run: bool) -> dict[str, str]:
        """The cluster refuses the change if anything has changed since our last read."""
        return {} if dry_run else {"uid": switch.uid, "resourceVersion": self._versions[switch.uid]}

    def _explained(self, denied: Denied) -> str:
        lacks_right = denied.status == FORBIDDEN and " cannot " in str(denied)
        return f"{denied} {rbac_fix(self._cluster)}" if lacks_right else str(denied)


def _path(switch: Switch) -> str:
    return path_of(switch.api_version, plural_of(switch.recipe.kind), switch.namespace, switch.name)

"""Setting a group to zero, and giving it its sizes back. Our marker and scheduled action are on it in between."""

from dataclasses import replace

from gpu_warden.aws.clients import FAILURES, describe
from gpu_warden.core.decision import Action
from gpu_warden.core.tags import OWN_SIZES
from gpu_warden.engine.deployment import Deployment
from gpu_warden.engine.kind import Overtaken, Step, stop_step

from .groups import Groups
from .readings import GroupReadings
from .rules.at_zero import ZEROING, intend_zero
from .rules.coming_back import confirm_backstop, confirm_release, intend_release, release_half_done
from .rules.decision import GroupDecision
from .rules.facts import ZERO


class GroupSteps:
    def __init__(self, deployment: Deployment) -> None:
        self._deployment = deployment
        self._groups = deployment.service(Groups)

    def by_action(self) -> dict[Action, Step[GroupDecision]]:
        return {
            Action.STOP: replace(stop_step(ZEROING, self._to_zero), intend=intend_zero),
            Action.RESIZE: Step(call=self._move_backstop),
            Action.RELEASE: Step(intend=intend_release, call=self._release),
        }

    def is_unchanged(self, decision: GroupDecision) -> bool:
        observation, seen = decision.observation, decision.group
        if decision.action is Action.STOP:
            details = self._deployment.service(GroupReadings).details(observation)
            return details == observation.details and self._groups.fresh(seen.name) == seen
        fresh = self._groups.fresh(seen.name)
        return fresh is not None and replace(fresh, places=seen.places) == seen

    def _to_zero(self, decision: GroupDecision) -> None:
        """Once it has the marker, IAM no longer asks for its role. So its tags are read after that is written."""
        seen = decision.group
        assert decision.backstop
        self._groups.mark(seen, decision.own)
        self._groups.put_backstop(seen, decision.backstop)
        members = {member.host.id: member.host for member in decision.observation.members}
        if {host.id: host for host in self._deployment.instances.by_id(members)} != members:
            raise Overtaken
        fresh = self._groups.fresh(seen.name)
        marked = replace(seen, tags={**seen.tags, OWN_SIZES: seen.marker(decision.own)})
        if fresh not in (seen, marked):  # a new tag may show late
            raise Overtaken
        self._groups.resize(seen, ZERO)

    def _move_backstop(self, decision: GroupDecision) -> GroupDecision:
        assert decision.backstop
        self._groups.put_backstop(decision.group, decision.backstop)
        return confirm_backstop(decision)

    def _release(self, decision: GroupDecision) -> GroupDecision:
        group = decision.group
        assert decision.sizes
        self._groups.resize(group, decision.sizes)
        try:
            self._groups.delete_backstop(group)
            self._groups.unmark(group)
        except FAILURES as error:
            return release_half_done(decision, describe(error))
        return confirm_release(decision)

"""Setting a group to zero, and giving it its sizes back. The marker is on it for as long as our zero is."""

from dataclasses import replace

from gpu_warden.aws.clients import FAILURES, describe
from gpu_warden.core.decision import REFUSED, Action
from gpu_warden.core.tags import OWN_SIZES
from gpu_warden.engine.deployment import Deployment
from gpu_warden.engine.kind import Overtaken, Step, stop_step

from .groups import Groups
from .readings import GroupReadings
from .rules.at_zero import ZEROING, confirm_release, intend_release
from .rules.decision import GroupDecision
from .rules.facts import ZERO


class GroupSteps:
    def __init__(self, deployment: Deployment) -> None:
        self._deployment = deployment
        self._groups = deployment.service(Groups)

    def by_action(self) -> dict[Action, Step[GroupDecision]]:
        return {
            Action.STOP: stop_step(ZEROING, self._to_zero),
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
        self._groups.mark(seen)
        members = {member.host.id: member.host for member in decision.observation.members}
        if {host.id: host for host in self._deployment.instances.by_id(members)} != members:
            raise Overtaken
        fresh = self._groups.fresh(seen.name)
        if fresh not in (seen, replace(seen, tags={**seen.tags, OWN_SIZES: seen.marker})):  # a new tag may show late
            raise Overtaken
        self._groups.resize(seen, ZERO)

    def _release(self, decision: GroupDecision) -> GroupDecision:
        group = decision.group
        assert decision.sizes
        self._groups.resize(group, decision.sizes)
        try:
            self._groups.unmark(group)
        except FAILURES as error:
            reason = f"AWS refused to remove its {OWN_SIZES} tag: {describe(error)}"
            return confirm_release(decision).with_finding(
                REFUSED, "keeps our tag", reason, "gpu-warden will try again."
            )
        return confirm_release(decision)

"""Restoring every endpoint when the stack is deleted. The deletion fails, naming it, for one that may be left ours."""

import time
from typing import Any

from gpu_warden.aws.clients import FAILURES, is_lasting
from gpu_warden.engine.kind import ResourceKind
from gpu_warden.engine.reconcile import reconcile
from gpu_warden.engine.run import Run
from gpu_warden.log import log

from .rules.decision import EndpointDecision, EndpointObservation
from .rules.state import EndpointState
from .rules.writes import waits_for_repair

POLL_SECONDS = 20
_BEYOND_WRITES = ("Failed", "Deleting", "OutOfService", "UpdateRollbackFailed")


def release_everything(run: Run, kind: ResourceKind[Any, EndpointObservation, EndpointDecision, EndpointState]) -> None:
    """The stack has been paused, so an ordinary run restores them. Those in the middle of an update are waited for."""
    stored = kind.records.load()
    try:
        while (waiting := _release(run, kind)) and run.has_time():
            time.sleep(POLL_SECONDS)
    except FAILURES as error:
        if stored.records or stored.foreign or not is_lasting(error):
            raise
        return  # this account forbids SageMaker, so nothing there was ever ours
    for endpoint_id in sorted(waiting):
        run.fail(endpoint_id, f"{endpoint_id} could not be restored in time.")


def _release(run: Run, kind: ResourceKind[Any, EndpointObservation, EndpointDecision, EndpointState]) -> set[str]:
    """Returns those that are still ours, and worth waiting for."""
    evaluation = reconcile(run, kind)
    held = {endpoint_id for endpoint_id, record in kind.records.load().records.items() if record.state.units}
    for decision in evaluation.decisions:
        observation = decision.observation
        if _needs_repair(decision):
            held.discard(decision.resource.id)
            if decision.state.units:
                log.error(
                    "It is not InService, so our autoscaling stays on it.", extra={"resource": decision.resource.id}
                )
        elif any(observation.scaling(unit.id).holds_ours for unit in observation.endpoint.units):
            held.add(decision.resource.id)
    return held


def _needs_repair(decision: EndpointDecision) -> bool:
    """Waiting cannot help: the endpoint has failed, or every component of it that is still ours has."""
    observation = decision.observation
    waiting = {
        unit.id
        for unit in observation.endpoint.units
        if (state := decision.state.units.get(unit.id)) and waits_for_repair(unit, state, observation.scaling(unit.id))
    }
    return observation.endpoint.status in _BEYOND_WRITES or (bool(waiting) and waiting == decision.state.units.keys())

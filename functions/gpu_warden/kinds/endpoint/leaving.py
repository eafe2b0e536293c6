"""Restoring every endpoint when the stack is deleted."""

import time
from typing import Any

from gpu_warden.aws.clients import FAILURES, is_lasting
from gpu_warden.engine.kind import ResourceKind
from gpu_warden.engine.reconcile import reconcile
from gpu_warden.engine.run import Run
from gpu_warden.log import log

from .off_switch.calls import OffSwitch
from .off_switch.rules.remaking import is_awaited
from .rules.decision import EndpointDecision
from .rules.state import EndpointState
from .rules.writes import waits_for_repair

POLL_SECONDS = 20
_BEYOND_WRITES = ("Failed", "Deleting", "OutOfService", "UpdateRollbackFailed")
_Kind = ResourceKind[Any, Any, EndpointDecision, EndpointState]


def restore_all(run: Run, kind: _Kind) -> None:
    """The stack has been paused, so an ordinary run restores them. Those in the middle of a change are waited for.

    The stack's deletion fails, naming it, for an endpoint that may be left ours.
    """
    stored = kind.records.load()
    try:
        while (waiting := _release_all(run, kind)) and run.has_time():
            time.sleep(POLL_SECONDS)
    except FAILURES as error:
        if stored.records or stored.foreign or not is_lasting(error):
            raise
        return  # this account forbids SageMaker, so nothing there was ever ours
    for endpoint_id in sorted(waiting):
        run.fail(endpoint_id, f"{endpoint_id} could not be restored in time.")


def _release_all(run: Run, kind: _Kind) -> set[str]:
    """Returns those that are still ours, and worth waiting for."""
    evaluation = reconcile(run, kind)
    records = kind.records.load().records
    held = {endpoint_id for endpoint_id, record in records.items() if record.state.units or record.state.deletion}
    for decision in evaluation.decisions:
        observation = decision.observation
        endpoint_id = decision.resource.id
        if decision.state.deletion:
            if not (is_awaited(decision) and _can_come_back(run, decision)):
                held.discard(endpoint_id)
        elif _needs_repair(decision):
            held.discard(endpoint_id)
            if decision.state.units:
                log.error("It is not InService, so our autoscaling stays on it.", extra={"resource": endpoint_id})
        elif any(observation.scaling(unit.id).holds_ours for unit in observation.endpoint.units):
            held.add(endpoint_id)
    return held


def _can_come_back(run: Run, decision: EndpointDecision) -> bool:
    """It cannot, and need not, if its owner has deleted its configuration."""
    deletion = decision.state.deletion
    assert deletion
    return bool(deletion.remake) or run.deployment.service(OffSwitch).has_config(deletion.definition)


def _needs_repair(decision: EndpointDecision) -> bool:
    """Waiting cannot help: the endpoint has failed, or every component of it that is still ours has."""
    observation = decision.observation
    waiting = {
        unit.id
        for unit in observation.endpoint.units
        if (state := decision.state.units.get(unit.id)) and waits_for_repair(unit, state, observation.scaling(unit.id))
    }
    return observation.endpoint.status in _BEYOND_WRITES or (bool(waiting) and waiting == decision.state.units.keys())

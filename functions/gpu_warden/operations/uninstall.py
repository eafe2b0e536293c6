"""Undoing everything of ours when the stack is deleted. The table and the snapshots stay."""

import time

from gpu_warden.engine.run import Run, log, now
from gpu_warden.kinds.endpoint.kind import manage_endpoints
from gpu_warden.store.control import Control, write_control

POLL_SECONDS = 20
BEYOND_WRITES = ("Failed", "Deleting", "OutOfService", "UpdateRollbackFailed")


def uninstall(run: Run) -> None:
    # A pause gives endpoints back, and a run that is still in flight sees it and makes nothing new.
    write_control(run.deployment.table, Control(paused=True, by="stack deletion", at=now()))
    while _give_back(run) and run.has_time():
        time.sleep(POLL_SECONDS)
    for endpoint in sorted(_held(run)):
        log.error("It is not InService, so our autoscaling stays on it.", extra={"resource": endpoint})
    with run.isolated("alarms"):
        run.deployment.idle_alarms.delete(sorted(run.deployment.idle_alarms.existing()))


def _give_back(run: Run) -> set[str]:
    """Give back those that can be written to, and name the ones that are worth waiting for."""
    cases = manage_endpoints(run) if _held(run) else []  # so that an account which forbids SageMaker can leave too
    return _held(run) - {case.id for case in cases if case.decision.observation.endpoint.status in BEYOND_WRITES}


def _held(run: Run) -> set[str]:
    return {key for key, record in run.deployment.endpoint_records.load().records.items() if record.state.units}

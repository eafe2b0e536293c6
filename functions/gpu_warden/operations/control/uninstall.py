"""Undoing everything of ours when the stack is deleted. The table and the snapshots stay."""

from gpu_warden.clock import now
from gpu_warden.core.control import Control
from gpu_warden.engine.capabilities.mixins import Uninstalling
from gpu_warden.engine.run import Run
from gpu_warden.kinds import kinds_with
from gpu_warden.store.control import write_control


def uninstall(run: Run) -> None:
    # A run that is still in flight sees the pause, and makes nothing new.
    write_control(run.deployment.table, Control(paused=True, by="stack deletion", at=now(), for_deletion=True))
    for kind in kinds_with(run.deployment, Uninstalling):
        with run.isolated(kind.name):
            kind.uninstall(run)

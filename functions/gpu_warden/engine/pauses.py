"""Telling the chat that a pause has begun or ended. What it does not take, the next sweep sends."""

from dataclasses import replace

from gpu_warden.aws.clients import log
from gpu_warden.core.control import Control, describe_switch
from gpu_warden.store.control import change_control

from .notify import post_report
from .run import Run, now


def announce_pauses(run: Run) -> bool:
    """Returns whether the chat has now heard everything."""
    deployment = run.deployment
    untold = {scope: one for scope, one in run.read_control().switches(now()).items() if one.untold}
    if not untold:
        return True
    lines = [describe_switch(scope, one, deployment.settings.timezone, now()) for scope, one in untold.items()]
    log.info(" ".join(lines))
    if not post_report(run, f"gpu-warden: {deployment.location}", {"": lines}):
        return False

    def as_told(control: Control) -> Control:
        switches = control.switches(now())
        told = {scope: replace(one, untold=False) for scope, one in untold.items() if switches.get(scope) == one}
        return Control.of(switches | told)

    change_control(deployment.table, as_told)
    return True

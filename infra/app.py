"""The CDK app: one stack for each target in gpu-warden.toml, or one for the current credentials."""

import os
import sys
from pathlib import Path

from aws_cdk import App, Environment, Stack

from gpu_warden.core.parsing import Unreadable
from gpu_warden.store.settings_file import SettingsFile
from gpu_warden_cdk import GpuWarden
from gpu_warden_cdk.left_bucket import STACK_NAME


def add_stacks(app: App) -> list[Stack]:
    path = Path(app.node.try_get_context("gpu-warden:settings") or "gpu-warden.toml")
    settings = SettingsFile.read(path).settings
    places = {
        target.cdk_id: Environment(account=target.account, region=target.region) for target in settings.stack.targets
    }
    here = Environment()
    if "{" in settings.host_check.save_bucket:  # only a name that is spelt out can be taken over from a deleted stack
        here = Environment(account=os.environ.get("CDK_DEFAULT_ACCOUNT"), region=os.environ.get("CDK_DEFAULT_REGION"))
    # Every stack has the same name in its own account, so adding a target list never makes a second copy.
    stacks = [
        Stack(app, name, env=place, stack_name=STACK_NAME, description="Stops idle GPUs without destroying work")
        for name, place in (places or {"GpuWarden": here}).items()
    ]
    for stack in stacks:
        GpuWarden(stack, "Warden", settings_file=path)
    return stacks


if __name__ == "__main__":
    main = App(analytics_reporting=False)
    try:
        add_stacks(main)
    except Unreadable as error:
        sys.exit(str(error))
    main.synth()

"""Every five minutes: all hosts, and then Auto Scaling groups and snapshots. The event is ignored."""

from typing import Any

from aws_lambda_powertools.utilities.typing import LambdaContext

from gpu_warden.engine.meter import note_uptimes
from gpu_warden.engine.notify import announce_pauses
from gpu_warden.engine.reconcile import reconcile
from gpu_warden.engine.run import Run
from gpu_warden.kinds import all_kinds, all_meters
from gpu_warden.kinds.group.kind import GroupKind
from gpu_warden.kinds.host.kind import HostKind
from gpu_warden.kinds.host.sweep import sweep
from gpu_warden.kinds.snapshot.sweep import expire_snapshots
from gpu_warden.operations.hub.signing_secret import remove_signing_secret

from .runtime import invocation


def handler(event: Any, context: LambdaContext) -> None:
    with invocation(context) as run:
        with run.isolated("pauses"):
            announce_pauses(run)
        with run.isolated("the signing secret"):
            remove_signing_secret(run.deployment)
        hosts = None
        try:
            hosts = sweep(run)
        finally:  # groups get their sizes back even if hosts cannot be swept
            with run.isolated("groups"):
                reconcile(run, GroupKind(run.deployment, hosts.listed.values() if hosts else None))
        with run.isolated("snapshots"):
            expire_snapshots(run, run.deployment.service(HostKind).records, hosts)
        _run_other_kinds(run)


def _run_other_kinds(run: Run) -> None:
    for kind in all_kinds(run.deployment, handler="sweep"):
        if not isinstance(kind, HostKind):
            with run.isolated(f"{kind.name}s"):
                reconcile(run, kind)
    for meter in all_meters(run.deployment, handler="sweep"):
        if meter.name != HostKind.name:
            note_uptimes(run, meter)

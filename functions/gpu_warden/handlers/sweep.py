"""Every five minutes: all hosts, and then their snapshots. The event is ignored."""

from typing import Any

from aws_lambda_powertools.utilities.typing import LambdaContext

from gpu_warden.engine.pauses import announce_pauses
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
        hosts = sweep(run)
        with run.isolated("snapshots"):
            expire_snapshots(run, run.deployment.service(HostKind).records, hosts)

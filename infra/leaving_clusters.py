"""Waking the servers of a cluster that a deployment removes or renames, while the stack can still reach it."""

import sys

import boto3

from gpu_warden.aws.clients import FAILURES, describe
from gpu_warden.cli.accounts.connect import find_deployment
from gpu_warden.core.refused import Refused
from gpu_warden.core.settings import Settings
from gpu_warden.kinds.workload.starter import wait_for_leaving


def wake_first(session: boto3.Session, settings: Settings) -> bool:
    """Whether the deployment may go ahead."""
    waking = "Waking what is parked for its hours in the clusters that are removed."
    print(f"{waking} That takes up to five minutes.", file=sys.stderr)
    try:
        deployment = find_deployment(session, by_environment=False)
        staying = settings.for_target(deployment.account_id, deployment.clients.region).cluster
        leaving = wait_for_leaving(deployment, {cluster.name for cluster in staying})
    except (*FAILURES, Refused) as error:
        print(f"Not deployed. What is parked could not be woken: {describe(error)}", file=sys.stderr)
        return False
    if leaving.parked:
        lines = ["Not deployed: nothing could wake these afterwards.", *leaving.parked, leaving.advice]
        print(*lines, sep="\n", file=sys.stderr)
    return not leaving.parked

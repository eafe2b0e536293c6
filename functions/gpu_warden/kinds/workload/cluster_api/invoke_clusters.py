"""Having the `clusters` function scan now. No other function has a way into the clusters."""

import os

from gpu_warden.aws.clients import ONE_TRY, Clients
from gpu_warden.core.units import SECOND

LONGEST_SCAN = 250 * SECOND


def invoke_clusters(clients: Clients, *, wait: bool) -> None:
    """It is only a hint: what is to be done is in the table. Where no function is named, the schedule does it."""
    if function := os.environ.get("GPU_WARDEN_CLUSTERS"):
        client = clients.make("lambda", read_timeout=LONGEST_SCAN.seconds, retries=ONE_TRY, tcp_keepalive=True)
        client.invoke(FunctionName=function, InvocationType="RequestResponse" if wait else "Event", Payload="{}")

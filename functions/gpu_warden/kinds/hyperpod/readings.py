"""The GPU readings of HyperPod nodes. Only Container Insights puts any in CloudWatch, and only on EKS."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from gpu_warden.aws.account import Account
from gpu_warden.aws.clients import FAILURES, describe
from gpu_warden.aws.metrics import Query
from gpu_warden.core.chunks import chunks
from gpu_warden.core.money.idle_cards import Readings, Rollup, Values, readings_of
from gpu_warden.core.money.uptime import Key, Uptime
from gpu_warden.core.money.usage import PERIOD
from gpu_warden.log import log

NODES_AT_ONCE = 150  # their series fit in one call
_OF_A_NODE = {"ClusterName", "InstanceId", "NodeName"}  # each card has a series too, with more dimensions
_STATS = ("Maximum", "SampleCount", "Average")


class NodeReadings(NamedTuple):
    idleness: Readings
    mean: Values = ()  # over its GPUs, in each period


def read_nodes(
    account: Account, uptimes: Sequence[Uptime], start: datetime, end: datetime
) -> Iterator[tuple[Key, NodeReadings]]:
    """Leaves out the nodes that have no series."""
    gpus = {uptime.key: uptime.gpus for uptime in uptimes if uptime.gpus}
    try:
        series = _series_by_node(account) if gpus else {}
    except FAILURES as error:
        log.warning("Could not list the metrics of HyperPod nodes: %s", describe(error))
        yield from ((key, NodeReadings(Readings(failed=True))) for key in gpus)
        return
    queries = {key: [series[key[1]]._replace(stat=stat) for stat in _STATS] for key in gpus if key[1] in series}
    for batch in chunks(list(queries), size=NODES_AT_ONCE):
        columns = account.metrics.read_columns((query for key in batch for query in queries[key]), start, end, PERIOD)
        for key in batch:
            read = [columns[query] for query in queries[key]]
            most, samples, mean = (column or () for column in read)
            cards = [gpus[key]] * max(len(most), len(samples))
            shares = Rollup(most, samples).shares(cards, account.settings.idle.gpu_percent)
            idleness = readings_of(start, shares, failed=None in read)
            yield key, NodeReadings(idleness, mean)


def _series_by_node(account: Account) -> dict[str, Query]:
    """Kubernetes calls a node `hyperpod-` and its instance's id, and either dimension may be the one that has it."""
    found = {}
    for query in account.metrics.series(dict.fromkeys(sorted(_OF_A_NODE)), "ContainerInsights", "node_gpu_utilization"):
        if (dimensions := dict(query.dimensions)).keys() == _OF_A_NODE:
            found[dimensions["InstanceId"]] = found[dimensions["NodeName"].removeprefix("hyperpod-")] = query
    return found

"""What each node costs an hour, at list price."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from gpu_warden.aws.account import Account
from gpu_warden.aws.clients import FAILURES, describe
from gpu_warden.core.facts.ec2 import Host, Power
from gpu_warden.core.money.list_prices import FALLBACK
from gpu_warden.log import log

from ..model.facts import Node

_UNBILLED = (Power.STOPPING, Power.STOPPED, Power.GONE)


def priced(nodes: Sequence[Node], account: Account | None) -> list[Node]:
    """Without an account there is only the built-in list, which has no Spot prices.

    A node stays listed when its instance is stopped. It is left out here, since it costs nothing.
    """
    if not account:
        return [replace(node, hourly=None if node.is_spot else FALLBACK.get(node.type)) for node in nodes]
    hosts = _hosts(nodes, account)
    down = {host.id for host in hosts.values() if host.power in _UNBILLED}
    return [_priced(node, hosts.get(node.instance_id), account) for node in nodes if node.instance_id not in down]


def ended_instances(account: Account, ids: Collection[str]) -> set[str]:
    """Those that are no longer billed. If EC2 does not say, none is."""
    try:
        return set(ids) - {host.id for host in account.instances.by_id(ids) if host.power not in _UNBILLED}
    except FAILURES as error:
        log.warning("No node counts as gone, because EC2 did not describe them: %s", describe(error))
        return set()


def _hosts(nodes: Sequence[Node], account: Account) -> dict[str, Host]:
    try:
        return {host.id: host for host in account.instances.by_id({node.instance_id for node in nodes} - {""})}
    except FAILURES as error:
        log.warning("Nodes are priced by their labels, because EC2 did not describe them: %s", describe(error))
        return {}


def _priced(node: Node, host: Host | None, account: Account) -> Node:
    prices = account.prices
    if host and host.type:  # EC2 knows of Spot even where no label says so
        return replace(
            node,
            type=host.type,
            is_spot=host.is_spot,
            launched=host.booted,
            is_billed_by_use=not host.prepaid,
            hourly=prices.of_host(host),
        )
    if not node.type:
        return node
    if node.type.startswith("ml."):  # HyperPod
        return replace(node, hourly=prices.sagemaker(node.type, "Cluster:"))
    return replace(node, hourly=prices.spot(node.type, node.zone) if node.is_spot else prices.on_demand(node.type))

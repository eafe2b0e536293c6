"""Where `workloads` gets its scan from: a kubeconfig, or the demo."""

from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from botocore.exceptions import NoRegionError

from gpu_warden.aws.account import Account
from gpu_warden.core.money.list_prices import FALLBACK_DATE, FALLBACK_REGION
from gpu_warden.core.parsing import Unreadable, validating
from gpu_warden.core.refused import Refused
from gpu_warden.core.settings.clusters import Cluster, parse_prometheus, workspace_of
from gpu_warden.demo.cluster import demo_scan
from gpu_warden.kinds.workload.findings.cluster import ClusterScan
from gpu_warden.kinds.workload.model.facts import Broken

from ..accounts.connect import local_settings, session
from ..input.options import Place
from ..render.progress import Progress

_BUILT_IN_PRICES = (
    f"Prices are from a short built-in list: on demand, in {FALLBACK_REGION}, on {FALLBACK_DATE}. "
    "With --profile or --region they come from AWS, Spot included."
)
_NO_READINGS = "Without --prometheus URL there are no GPU readings, so every verdict is unknown."


class Source(NamedTuple):
    place: Place
    kubeconfig: Path | None
    context: str | None
    prometheus: str | None
    config: Path | None


def read_cluster(source: Source) -> tuple[ClusterScan, list[str]]:
    """The scan, and what a reader should know about it. AWS is called only if an option or a setting asks for it."""
    settings = local_settings(source.config)
    if source.place.demo:
        if source.kubeconfig or source.context or source.prometheus:
            raise Unreadable("--demo has its own cluster, so it takes no --kubeconfig, --context or --prometheus.")
        return demo_scan(settings), ["This cluster is simulated."]
    if not find_spec("lightkube"):
        raise Refused("Reading a cluster needs the kubernetes extra: install gpu-warden[kubernetes].")
    from gpu_warden.kinds.workload.cluster_api.kubeconfig import from_kubeconfig
    from gpu_warden.kinds.workload.read_cluster import scan_cluster

    with validating("--prometheus"):
        address = "" if source.prometheus is None else parse_prometheus(source.prometheus)
    name, api = from_kubeconfig(source.kubeconfig, source.context)
    in_settings = (cluster for cluster in settings.cluster if cluster.name.lower() == name.lower())
    cluster = next(in_settings, Cluster.model_construct(name=name))
    cluster = cluster.model_copy(update={"prometheus": address or cluster.prometheus})
    account = None
    if source.place.profile or source.place.region or workspace_of(cluster.prometheus):
        account = Account(settings, session(source.place))
        if not account.clients.region:
            raise NoRegionError
    try:
        with api, Progress("Reading the cluster", may_prompt=True):
            scan = scan_cluster(api, cluster, settings, account)
    except Broken as broken:
        raise Refused(f"The cluster {name} cannot be read. {broken}") from None
    if account:
        return scan, []
    return scan, [_BUILT_IN_PRICES] if cluster.prometheus else [_NO_READINGS, _BUILT_IN_PRICES]

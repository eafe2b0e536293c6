"""The commands for Kubernetes, and their options."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from .options import AsJson, Place, SettingsPath, one_place, with_options

for_kubernetes = Typer()


@for_kubernetes.command()
@with_options(one_place, demo=True)
def workloads(
    place: Place,
    kubeconfig: Annotated[Path | None, Option(metavar="FILE", help="Default: the one that kubectl uses.")] = None,
    context: Annotated[str | None, Option(metavar="NAME", help="Default: the current one.")] = None,
    prometheus: Annotated[
        str | None, Option(metavar="URL", help="With dcgm-exporter's metrics; or an Amazon workspace's id.")
    ] = None,
    by: Annotated[str, Option(metavar="namespace|LABEL", help="Group cost and use by this.")] = "namespace",
    as_json: AsJson = False,
    config: SettingsPath = None,
) -> None:
    """Show who holds a cluster's GPUs, and who uses them. Needs no stack."""
    from .workloads import show_workloads
    from .workloads_input import Source

    source = Source(place=place, kubeconfig=kubeconfig, context=context, prometheus=prometheus, config=config)
    sys.exit(show_workloads(source, by, as_json))


@for_kubernetes.command("connect-cluster")
def connect_cluster(
    name: Annotated[str, Argument(metavar="NAME", help="The EKS cluster's name.")],
    read_only: Annotated[bool, Option("--read-only", help="Only for reports: nothing can be parked.")] = False,
) -> None:
    """Print the RBAC and the admission policy for a cluster's administrator to apply."""
    from gpu_warden.core.parsing import Unreadable
    from gpu_warden.core.settings.clusters import parse_cluster_name
    from gpu_warden.kinds.workload.rbac import manifest

    try:
        print(manifest(parse_cluster_name(name), read_only=read_only), end="")
    except Unreadable as cause:
        raise Unreadable(f'"{name}" will not do: {cause}.') from None

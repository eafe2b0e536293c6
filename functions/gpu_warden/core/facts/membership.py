"""Which hosts work together: those that share a `gpu-warden:job` tag, or a cluster manager's."""

import shlex
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from ..tags import JOB, Tags, job_of, value_of
from .ec2 import Host


class Cluster(NamedTuple):
    tool: str
    name: str
    command: str  # that shuts it down


# By tag key. SkyPilot and Anyscale also set Ray's tag, so they come first.
_MANAGERS = {
    "skypilot-cluster-name": ("SkyPilot", "sky down CLUSTER (`sky status` lists them)"),
    "anyscale-session-id": ("Anyscale", "anyscale workspace_v2 terminate --name WORKSPACE, or anyscale job terminate"),
    "ray-cluster-name": ("Ray", "ray down CLUSTER.yaml"),
    "dstack_project": ("dstack", "dstack fleet delete FLEET"),  # dstack tags no smaller unit than its project
    "ClusterId": ("Databricks", "databricks clusters delete {name}"),
    "DatabricksInstancePoolId": ("Databricks", "databricks clusters delete CLUSTER_ID"),
}
GROUP_TAGS = (JOB, *_MANAGERS)


def clusters_of(tags: Tags) -> list[Cluster]:
    return [
        Cluster(tool=tool, name=name, command=command.format(name=shlex.quote(name)))
        for key, (tool, command) in _MANAGERS.items()
        if (name := tags.get(key, "").strip())
        if key != "ClusterId" or value_of(tags, "Vendor") == "databricks"  # others use that key too
    ]


def memberships(tags: Tags) -> set[str | Cluster]:
    found: set[str | Cluster] = set(clusters_of(tags))
    if job := job_of(tags):
        found.add(job)
    return found


def groups_among(hosts: Iterable[Host]) -> list[list[Host]]:
    """A host that is in a job and in a cluster makes one group of both."""
    members: dict[str | Cluster, list[Host]] = defaultdict(list)
    for host in hosts:
        for membership in memberships(host.tags):
            members[membership].append(host)
    groups = []
    while members:
        group: dict[str, Host] = {}
        _, waiting = members.popitem()
        while waiting:
            host = waiting.pop()
            group[host.id] = host
            for membership in memberships(host.tags):
                waiting += members.pop(membership, [])
        groups.append(sorted(group.values(), key=lambda host: host.id))
    return groups

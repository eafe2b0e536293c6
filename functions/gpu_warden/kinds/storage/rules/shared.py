"""What the rules for each sort of storage are given, and what they give."""

import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from gpu_warden.core.money.storage import StorageLine, known_sum
from gpu_warden.core.money.storage_rates import Rate
from gpu_warden.core.resource import Resource
from gpu_warden.core.tags import Tags
from gpu_warden.core.units import dollars, plural, some_of

GIGABYTE = 2**30  # as AWS bills it
_KEEPERS = {  # by the start of a tag's key
    "kubernetes.io/": "Kubernetes",
    "KubernetesCluster": "Kubernetes",
    "ebs.csi.aws.com/": "Kubernetes",
    "CSIVolume": "Kubernetes",
    "velero.io/": "Kubernetes",
    "aws:backup:": "AWS Backup",
    "aws:dlm:": "Data Lifecycle Manager",
    "dlm:managed": "Data Lifecycle Manager",
    "Ec2ImageBuilderArn": "Image Builder",
}


@dataclass(frozen=True)
class Context:
    now: datetime
    price: Callable[[Rate], float | None]
    flags: Sequence[str]  # with which the AWS CLI reaches the same account and region

    def command(self, words: str, *values: object) -> str:
        """Each `{}` in the words takes one value, which is quoted for the shell."""
        quoted = (shlex.quote(str(value)) for value in values)
        return f"aws {words.format(*quoted)} {shlex.join(self.flags)}"


class Judged(NamedTuple):
    lines: Sequence[StorageLine] = ()
    unseen: Sequence[str] = ()  # sentences about what was not judged


def keeper_of(tags: Tags) -> str:
    """Returns what manages the storage that has these tags, and so must be the one to change it."""
    return next((name for prefix, name in _KEEPERS.items() if any(key.startswith(prefix) for key in tags)), "")


def difference(before: float | None, after: float | None) -> float | None:
    return None if before is None or after is None else before - after


def not_judged(noun: str, why: str, costs: Sequence[tuple[Resource, float | None]]) -> list[str]:
    """Returns one sentence for all those resources, or none if there are none."""
    if not costs:
        return []
    names = some_of([resource.label for resource, _ in sorted(costs, key=lambda pair: -(pair[1] or 0))], most=3)
    cost = known_sum(cost for _, cost in costs)
    priced = "" if cost is None else f" What has a price costs up to {dollars(cost, ' a month')} at list prices."
    return [f"{plural(len(costs), noun)} {why}: {names}.{priced}"]

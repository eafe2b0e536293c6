"""Disruption budgets, and the pods that each covers."""

from collections import defaultdict
from collections.abc import Iterable
from math import inf

from gpu_warden.aws.clients import Json
from gpu_warden.core.tags import Tags

from ..model.facts import Budget


class Budgets:
    def __init__(self, items: Iterable[Json]) -> None:
        self.versions = set[tuple[str, int]]()
        self._by_namespace = defaultdict[str, list[Json]](list)
        for item in items:
            self.versions.add((item["metadata"]["uid"], item["metadata"].get("generation", 0)))
            self._by_namespace[item["metadata"]["namespace"]].append(item)

    def covering(self, pod: Json) -> tuple[Budget, ...]:
        labels = pod["metadata"].get("labels", {})
        near = self._by_namespace.get(pod["metadata"]["namespace"], ())
        return tuple(_budget(item) for item in near if _selects(item["spec"].get("selector"), labels))


def _budget(item: Json) -> Budget:
    status = item.get("status", {})
    asks_for_none = status.get("expectedPods") and not status.get("desiredHealthy")
    return Budget(name=item["metadata"]["name"], allows=inf if asks_for_none else status.get("disruptionsAllowed", 0))


def _selects(selector: Json | None, labels: Tags) -> bool:
    if selector is None:
        return False

    def holds(rule: Json) -> bool:
        is_found = labels.get(rule["key"]) in rule["values"] if rule.get("values") else rule["key"] in labels
        return is_found == (rule["operator"] in ("In", "Exists"))

    has_labels = selector.get("matchLabels", {}).items() <= labels.items()
    return has_labels and all(map(holds, selector.get("matchExpressions", ())))

"""Nodes, pods, quotas and disruption budgets, from the API server's JSON."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import lru_cache
from math import inf

from lightkube.utils.quantity import parse_quantity

from gpu_warden.aws.clients import Json
from gpu_warden.core.tags import ROLE, SNOOZE_UNTIL, Tags, is_silenced

from ..model.annotations import protections_in, tags_on
from ..model.facts import WHOLE_POD, Budget, Node, Owner, Pod, PodName, Quota
from ..model.recipes import field_of
from .owners import Chain, Metadata, controller_of
from .volumes import volumes_of

WHOLE_GPU = "nvidia.com/gpu"
_GPU = re.compile(r"nvidia\.com/(gpu|mig-(?:\d+c\.)?(?P<sevenths>\d)g\..+?)(\.shared)?")
_SPOT_LABELS = ("karpenter.sh/capacity-type", "eks.amazonaws.com/capacityType", "node.kubernetes.io/lifecycle")
_NOISE = ("-hash", "controller-uid", "kubernetes.io/metadata.name")  # the ends of labels that nobody groups by
_STUCK = ("BackOff", "Error", "ImagePull", "ImageName")  # the ends of the kubelet's reasons for a wait that lasts
_DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
_SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
_SCALE_DOWN_DISABLED = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
Gpus = Mapping[str, int]  # by the resource's name


@lru_cache(maxsize=1024)
def quantity(text: str | None) -> float:
    return float(parse_quantity(text) or 0)


def moment(text: str | None) -> datetime | None:
    return datetime.fromisoformat(text) if text else None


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


def parse_node(item: Json) -> Node | None:
    """Gives None for a node without GPUs."""
    status = item.get("status", {})
    capacity = status.get("allocatable", {}) | status.get("capacity", {})
    if not (gpus := _gpus_in(capacity)):
        return None
    labels = item["metadata"].get("labels", {})
    annotations = item["metadata"].get("annotations", {})
    instance = re.fullmatch(r"aws:///[\w-]+/(i-[0-9a-f]+)", item.get("spec", {}).get("providerID", ""))
    replicas = max(1, int(text)) if (text := labels.get(f"{WHOLE_GPU}.replicas", "")).isdecimal() else 1
    is_sliced = re.search("-(MIG|SHARED)", labels.get(f"{WHOLE_GPU}.product", ""))
    is_time_sliced = replicas > 1 or labels.get(f"{WHOLE_GPU}.sharing-strategy", "none") != "none"
    blocker = next((key for key in (_DO_NOT_DISRUPT, _SCALE_DOWN_DISABLED) if annotations.get(key) == "true"), "")
    return Node(
        name=item["metadata"]["name"],
        gpus=sum(gpus.values()),
        cards=_cards(gpus) / replicas,
        cpus=quantity(capacity.get("cpu")),
        type=labels.get("node.kubernetes.io/instance-type", labels.get("beta.kubernetes.io/instance-type", "")),
        instance_id=instance[1] if instance else "",
        zone=labels.get("topology.kubernetes.io/zone", ""),
        is_spot=any(labels.get(key, "").lower() == "spot" for key in _SPOT_LABELS),
        is_shared=bool(is_sliced or is_time_sliced),
        replicas=replicas,
        is_silenced=is_silenced(labels),
        blocks_removal=blocker and f"has the annotation {blocker}",
    )


def parse_quotas(item: Json) -> Iterator[Quota]:
    used = item.get("status", {}).get("used", {})
    for key, amount in item["spec"].get("hard", {}).items():
        if _GPU.fullmatch(re.sub(r"^(requests|limits)\.", "", key)):
            yield Quota(
                namespace=item["metadata"]["namespace"],
                name=item["metadata"]["name"],
                key=key,
                gpus=round(quantity(amount)),
                used=round(quantity(used.get(key))),
            )


def gpus_of(pod: Json) -> Gpus:
    """As the scheduler counts: init containers run one at a time, except those that stay as sidecars."""
    first = pod["spec"].get("initContainers", ())
    sidecars = (container for container in first if container.get("restartPolicy") == "Always")
    gpus: dict[str, int] = {}
    for container in (*pod["spec"]["containers"], *sidecars):
        gpus |= {key: gpus.get(key, 0) + count for key, count in _asked_by(container).items()}
    for container in first:
        gpus |= {key: max(gpus.get(key, 0), count) for key, count in _asked_by(container).items()}
    return gpus


def has_ended(pod: Json) -> bool:
    return pod.get("status", {}).get("phase") in ("Succeeded", "Failed")


def main_containers(pod: Json) -> list[Json]:
    """Gives the containers with GPUs, or all of them if only an init container has any."""
    containers: list[Json] = pod["spec"]["containers"]
    return [container for container in containers if _asked_by(container)] or containers


def main_statuses(pod: Json) -> list[Json]:
    return _statuses_of(pod, main_containers(pod))


def _statuses_of(pod: Json, containers: Sequence[Json]) -> list[Json]:
    statuses = {status["name"]: status for status in pod.get("status", {}).get("containerStatuses", ())}
    return [statuses.get(container["name"], {}) for container in containers]


def final_states(pod: Json) -> list[Json]:
    """How its main containers ended, if all have and none will be restarted."""
    ends = [field_of(status, "state", "terminated") for status in main_statuses(pod)]
    policy = pod["spec"].get("restartPolicy", "Always")
    is_final = all(end and (policy == "Never" or (policy == "OnFailure" and not end.get("exitCode"))) for end in ends)
    return ends if is_final else []


def parse_pod(pod: Json, budgets: Budgets) -> Pod:
    """What any pod has. It is its own owner until `with_owner`."""
    name = PodName(pod["metadata"]["namespace"], pod["metadata"]["name"])
    status = pod.get("status", {})
    main = main_containers(pod)
    ports = (port for container in pod["spec"]["containers"] for port in container.get("ports") or ())
    scheduling = (condition for condition in status.get("conditions", ()) if condition["type"] == "PodScheduled")
    return Pod(
        name=name,
        owner=Owner(namespace=name.namespace, kind="Pod", name=name.name),
        node=pod["spec"].get("nodeName", ""),
        why_pending=next((condition.get("message", "") for condition in scheduling), "")[:400],
        started=moment(status.get("startTime")),
        is_being_deleted="deletionTimestamp" in pod["metadata"],
        has_claim=bool(pod["spec"].get("resourceClaims")),
        cpu_limits=_cpu_limits(pod, main),
        ports=tuple(str(port.get("name") or port.get("containerPort")) for port in ports),
        addresses=tuple(filter(None, map(status.get, ("podIP", "hostIP")))),
        volumes=volumes_of(pod, main),
        budgets=budgets.covering(pod),
    )


def with_owner(pod: Pod, chain: Chain, namespace: Metadata) -> Pod:
    """An owner's labels and annotations win over the pod's, and the pod's over the namespace's."""
    (_, own), (top, _) = chain[0], chain[-1]
    labels = {**namespace.labels, **{key: text for _, metadata in chain for key, text in metadata.labels.items()}}
    if any(is_silenced(metadata.labels) for _, metadata in chain):  # even where its owner has opted in
        labels[ROLE] = "off"
    # A ReplicaSet keeps the annotations that its Deployment once had.
    annotated = [metadata.annotations for above, metadata in chain if above.kind != "ReplicaSet"]
    snooze_of_all = {key: text for key, text in namespace.annotations.items() if key == SNOOZE_UNTIL}
    return replace(
        pod,
        owner=Owner(namespace=pod.name.namespace, kind=top.kind, name=top.name),
        owner_group=top.group,
        labels={key: text for key, text in labels.items() if not key.endswith(_NOISE)},
        annotations={key: text for tags in (namespace.annotations, *annotated) for key, text in tags.items()},
        protections=protections_in([snooze_of_all, *annotated]),
        own_tags=tags_on(own.labels, own.annotations),
        knative_minimum=max(metadata.knative_minimum for _, metadata in chain),
    )


def with_gpus(parsed: Pod, pod: Json, gpus: Gpus, node: Node | None) -> Pod:
    of_all = _statuses_of(pod, pod["spec"]["containers"])
    running = [status["name"] for status in of_all if "running" in status.get("state", {})]
    ends = [moment(state.get("finishedAt")) for state in final_states(pod)] if running else []
    statuses = main_statuses(pod)
    first = () if running else pod.get("status", {}).get("initContainerStatuses", ())
    statuses += [status for status in first if field_of(status, "state", "terminated", "exitCode") != 0]
    waiting = (field_of(status, "state", "waiting", "reason") or "" for status in statuses)
    restarted = (status for status in statuses if status.get("restartCount", 0) > 1)
    crashes = (moment(field_of(status, "lastState", "terminated", "finishedAt")) for status in restarted)
    return replace(
        parsed,
        gpus=sum(gpus.values()),
        cards=_cards(gpus) / (node.replicas if node else 1),
        is_shared=gpus.keys() != {WHOLE_GPU},
        work_ended=max(filter(None, ends), default=None),
        waits_for=next((reason for reason in waiting if reason.endswith(_STUCK)), ""),
        crashed_again=max(filter(None, crashes), default=None),
        sidecars=tuple(running) if ends else (),
    )


def on_gpu_node(parsed: Pod, pod: Json) -> Pod:
    """A pod without GPUs may keep its node from being removed."""
    controller = controller_of(pod)
    annotations = pod["metadata"].get("annotations", {})
    budget = next((covering.name for covering in parsed.budgets if not covering.allows), "")
    blocks_removal = ""
    if annotations.get(_DO_NOT_DISRUPT, "false") != "false":
        blocks_removal = f"has the annotation {_DO_NOT_DISRUPT}"
    elif annotations.get(_SAFE_TO_EVICT) == "false":
        blocks_removal = f'has the annotation {_SAFE_TO_EVICT}: "false"'
    elif budget:
        blocks_removal = f"is protected by the disruption budget {budget}"
    elif not controller and annotations.get(_SAFE_TO_EVICT) != "true":
        blocks_removal = "has no controller, so cluster-autoscaler will not evict it"
    goes_with_node = bool(controller and controller.kind in ("DaemonSet", "Node"))
    return replace(parsed, goes_with_node=goes_with_node, blocks_removal=blocks_removal)


def _cpu_limits(pod: Json, main: Sequence[Json]) -> dict[str, float]:
    """Where only the whole pod is measured, it is held to the limit of its main containers."""

    def limit(holder: Json) -> float:
        return quantity(holder.get("resources", {}).get("limits", {}).get("cpu"))

    containers = (*pod["spec"]["containers"], *pod["spec"].get("initContainers", ()))
    of_main = list(map(limit, main))
    whole = min(filter(None, (limit(pod["spec"]), all(of_main) * sum(of_main))), default=0)
    limits = {container["name"]: limit(container) for container in containers} | {WHOLE_POD: whole}
    return {name: cores for name, cores in limits.items() if cores}


def _asked_by(container: Json) -> Gpus:
    resources = container.get("resources", {})
    return _gpus_in(resources.get("limits", {}) | resources.get("requests", {}))


def _gpus_in(amounts: Mapping[str, str]) -> Gpus:
    counts = {key: round(quantity(amount)) for key, amount in amounts.items() if _GPU.fullmatch(key)}
    return {key: count for key, count in counts.items() if count}


def _cards(gpus: Gpus) -> float:
    """MIG cuts a card into sevenths."""
    sevenths = {key: int(found["sevenths"] or 7) for key in gpus if (found := _GPU.fullmatch(key))}
    return sum(count * sevenths[key] / 7 for key, count in gpus.items())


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

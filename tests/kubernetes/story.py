"""A stack beside the real control plane, under the printed RBAC and admission policy. This plays the kubelet."""

import json

from gpu_warden.clock import now
from gpu_warden.core.units import HOUR, iso
from gpu_warden.simulator.services.base import minute_of
from gpu_warden.simulator.services.cloudwatch import Series
from tests.kinds.workload.stories import seen_labelled
from tests.kubernetes.control_plane import soon
from tests.kubernetes.scene import CUSTOM, HOME, owned_by, path_of, pod_spec

KINDS = {"deployments": "Deployment", "statefulsets": "StatefulSet", "jobs": "Job"}
POD_METRICS = ("gpu_utilization", "cpu_utilization", "network_rx_bytes", "network_tx_bytes")
NOTE = "gpu-warden/parked"
UNTIL_11 = {"gpu-warden/hours": "daily 09:00-11:00"}  # the story begins at 10:00
CLOSED_TO_11 = {"gpu-warden/hours": "daily 11:00-09:00"}


class Story:
    """Every pod is idle and labelled, and has been for three hours unless it starts during the story."""

    def __init__(self, scene, aws):
        self.scene = scene
        self.aws = aws
        self.long_ago = aws.start - 3 * HOUR
        aws.node = aws.host(None, "p4d.24xlarge")
        scene.node(instance=aws.node.id)
        node = {"ClusterName": "research", "NodeName": "gpu-0", "InstanceId": aws.node.id}
        aws.cloudwatch.publish("ContainerInsights", "node_diskio_io_service_bytes_total", node, Series(lambda _: [0]))
        aws.eks.add("research", scene.plane.url, scene.plane.certificate)
        aws.deploy('[[cluster]]\nname = "research"')
        aws.schedules = {"clusters": 5}
        scene.apply_rbac()

    def workload(self, plural, name, role, annotations=None, **more):
        labels = {"gpu-warden": role} if role else {}
        self._seen_labelled(KINDS[plural], name, role)
        more.setdefault("spec", pod_spec(volumes=[HOME]))
        for pod in self.scene.workload(plural, name, self.long_ago, labels=labels, annotations=annotations, **more):
            self.idle(pod, self.long_ago)

    def custom(self, plural, name, role, spec, annotations=None, labels=()):
        """An operator's object with one pod."""
        labels = {"gpu-warden": role, **dict(labels)}
        owner = self.scene.create(plural, name, spec, labels=labels, annotations=annotations)
        self._seen_labelled(CUSTOM[plural].kind, name, role)
        self.pod(f"{name}-0", **owned_by(owner))
        return owner

    def pod(self, name, spec=None, **metadata):
        self.scene.pod(name, self.long_ago, spec or pod_spec(volumes=[HOME]), **metadata)
        self.idle(name, self.long_ago)
        if "ownerReferences" not in metadata:
            self._seen_labelled("Pod", name, metadata.get("labels", {}).get("gpu-warden"))

    def _seen_labelled(self, kind, name, role):
        role = role or self.scene.ask("GET", "/api/v1/namespaces/ml")["metadata"]["labels"].get("gpu-warden")
        seen_labelled(f"workload/research/ml/{kind}/{name}", role, since=self.long_ago)

    def idle(self, pod, since, metrics=POD_METRICS, percent=0):
        where = {"ClusterName": "research", "Namespace": "ml", "FullPodName": pod}
        series = Series(lambda _: [percent], first=minute_of(since))
        for metric in metrics:
            self.aws.cloudwatch.publish("ContainerInsights", f"pod_{metric}", where, series)

    def settle(self, count):
        """Ends the pods that are being deleted, and starts new ones, until there are that many."""

        def step():
            pods = self.scene.ask("GET", path_of("pods"))["items"]
            for pod in pods:
                name = pod["metadata"]["name"]
                if "deletionTimestamp" in pod["metadata"]:
                    self.scene.plane.client.delete(f"{path_of('pods')}/{name}?gracePeriodSeconds=0")
                    return False
                if "startTime" not in pod["status"] and pod["spec"].get("nodeName"):
                    self.scene.status(name, phase="Running", startTime=iso(now()))
                    self.idle(name, now())
            return len(pods) == count

        soon(step, seconds=30)
        if count == 0:
            soon(self._owners_count_no_pods, seconds=30)

    def _owners_count_no_pods(self):
        """A controller writes its status up to a second late, and a wake that meets that write waits a look."""
        return not any(
            owner["status"].get(field)
            for plural in ("deployments", "statefulsets", "jobs")
            for owner in self.scene.ask("GET", path_of(plural))["items"]
            for field in ("replicas", "terminatingReplicas", "active", "terminating")
        )

    def replicas(self, name="chat", plural="deployments"):
        return self.scene.get(plural, name)["spec"]["replicas"]

    def note(self, name="chat", plural="deployments"):
        return json.loads(self.scene.get(plural, name)["metadata"].get("annotations", {}).get(NOTE, "null"))

    def headlines(self):
        """Of the messages about workloads, each with its minute."""
        posts = self.aws.slack.about("workload/")
        return [
            (int((post.at - self.aws.start).total_seconds() // 60), post.lines[0].split(" ", 1)[1]) for post in posts
        ]

    def last_message(self):
        return self.aws.slack.posts[-1].text

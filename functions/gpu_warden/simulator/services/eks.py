"""EKS clusters, and the way to their API servers. Those requests pass through the switchboard too."""

import json
from collections.abc import Callable

import httpx2
from lightkube import SingleConfig

from .base import Json, Refused
from .kubernetes import Kubernetes

_OPERATIONS = {"GET": "GetObjects", "PATCH": "PatchObject", "POST": "EvictPod"}


class Eks:
    def __init__(self, account_id: str, region: str) -> None:
        self._arn = f"arn:aws:eks:{region}:{account_id}:cluster/"
        self.clusters: dict[str, Json] = {}

    def add(self, name: str, endpoint: str, certificate: str, **more: object) -> None:
        cluster = {"name": name, "arn": self._arn + name, "endpoint": endpoint}
        self.clusters[name] = {**cluster, "certificateAuthority": {"data": certificate}, **more}

    def describe_cluster(self, request: Json) -> Json:
        if request["name"] not in self.clusters:
            raise Refused("ResourceNotFoundException", f"No cluster found for name: {request['name']}.", status=404)
        return {"cluster": self.clusters[request["name"]]}


class ApiServers:
    def __init__(self, call: Callable[[str, Json], Json]) -> None:
        self.clusters: dict[str, Kubernetes] = {}
        self._call = call

    def client_for(self, config: SingleConfig) -> httpx2.Client:
        """A cluster's endpoint ends with its name."""
        name = config.cluster.server.rpartition("/")[2]

        def answer(request: httpx2.Request) -> httpx2.Response:
            asked = {
                "Cluster": name,
                "Path": request.url.path,
                "Body": json.loads(request.content or "{}"),
                "DryRun": "dryRun" in request.url.params,
            }
            try:
                return httpx2.Response(200, json=self._call(_OPERATIONS[request.method], asked))
            except Refused as refusal:
                return httpx2.Response(refusal.status, json={"message": refusal.message})

        return httpx2.Client(base_url="https://127.0.0.1", transport=httpx2.MockTransport(answer), trust_env=False)

    def __getattr__(self, operation: str) -> Callable[[Json], Json]:
        """Hands each request to the cluster that it names."""
        return lambda request: getattr(self.clusters[request["Cluster"]], operation)(request)

"""SageMaker's calls for endpoints. Making one and deleting one each take some minutes."""

from collections.abc import Callable, Mapping
from typing import TypeVar

from gpu_warden.aws.clients import tag_map
from gpu_warden.clock import now
from gpu_warden.core.units import MINUTE

from .base import Json, Refused, minute_of, paged
from .serving import Capacity, Served

Found = TypeVar("Found")
CREATING = 8 * MINUTE
DELETING = 2 * MINUTE


class Hosting:
    def __init__(self) -> None:
        self.endpoints: dict[str, Served] = {}
        self.deleted: dict[str, Served] = {}  # their configurations and models stay
        self.monitors: dict[str, str] = {}  # each endpoint's monitoring schedule
        self.creations_fail = False
        self.deregister: Callable[[str], None] = lambda unit: None

    @property
    def units(self) -> dict[str, tuple[Served, Capacity]]:
        return {key: (served, part) for served in self.endpoints.values() for key, part in served.units.items()}

    def settle(self) -> None:
        for served in list(self.endpoints.values()):
            if served.settles and now() >= served.settles:
                served.settles = None
                if served.status == "Deleting":
                    self.deleted[served.name] = self.endpoints.pop(served.name)
                else:
                    served.status = "Failed" if self.creations_fail else "InService"

    def create_endpoint(self, request: Json) -> Json:
        self.settle()
        name = request["EndpointName"]
        tags = tag_map(request.get("Tags", []))
        if name in self.endpoints or any(key.startswith("aws:") for key in tags):
            raise Refused("ValidationException", "Cannot create already existing endpoint, or a tag is reserved")
        self.describe_endpoint_config(request)
        self.describe_model({"ModelName": request["EndpointConfigName"]})
        served = self.endpoints[name] = self.deleted[request["EndpointConfigName"]].anew(tags, now())
        served.settles = now() + CREATING
        served.deployment = request.get("DeploymentConfig")
        return {"EndpointArn": served.arn}

    def delete_endpoint(self, request: Json) -> Json:
        served = find(self.endpoints, request["EndpointName"])
        if served.status not in ("InService", "Failed") or served.name in self.monitors:
            raise Refused("ValidationException", "Cannot update in-progress endpoint, or it has a monitoring schedule")
        served.status = "Deleting"
        served.settles = now() + DELETING
        for unit in served.units:
            self.deregister(unit)
        return {}

    def get_endpoint_policy(self, request: Json) -> Json:
        if not (policy := find(self.endpoints, request["EndpointName"]).policy):
            raise Refused("ValidationException", "The endpoint has no policy")
        return {"ResourcePolicy": policy}

    def list_monitoring_schedules(self, request: Json) -> Json:
        name = self.monitors.get(request["EndpointName"])
        return {"MonitoringScheduleSummaries": [{"MonitoringScheduleName": name}] if name else []}

    def list_endpoints(self, request: Json) -> Json:
        listed = [{"EndpointName": endpoint.name, "EndpointArn": endpoint.arn} for endpoint in self.endpoints.values()]
        return paged("Endpoints", listed, request, most=100)

    def describe_endpoint(self, request: Json) -> Json:
        self.settle()
        return find(self.endpoints, request["EndpointName"]).describe()

    def describe_endpoint_config(self, request: Json) -> Json:
        configs = {name: served for name, served in (self.deleted | self.endpoints).items() if served.has_config}
        return find(configs, request["EndpointConfigName"]).config()

    def describe_model(self, request: Json) -> Json:
        models = {name: served for name, served in (self.deleted | self.endpoints).items() if served.has_model}
        several = find(models, request["ModelName"]).shape == "multi-model"
        return {"PrimaryContainer": {"Mode": "MultiModel" if several else "SingleModel"}}

    def list_inference_components(self, request: Json) -> Json:
        served = find(self.endpoints, request["EndpointNameEquals"])
        listed = [{"InferenceComponentName": part.name} for part in served.parts if served.shape == "component"]
        return paged("InferenceComponents", listed, request, most=100)

    def describe_inference_component(self, request: Json) -> Json:
        served, part = find(self.units, f"inference-component/{request['InferenceComponentName']}")
        return request | {
            "EndpointName": served.name,
            "VariantName": "main",
            "InferenceComponentStatus": part.status,
            "CreationTime": served.created,
            "RuntimeConfig": {"DesiredCopyCount": part.desired, "CurrentCopyCount": part.running},
        }

    def update_inference_component_runtime_config(self, request: Json) -> Json:
        unit = f"inference-component/{request['InferenceComponentName']}"
        return self._resize(unit, request["DesiredRuntimeConfig"]["CopyCount"])

    def update_endpoint_weights_and_capacities(self, request: Json) -> Json:
        for wanted in request["DesiredWeightsAndCapacities"]:
            unit = f"endpoint/{request['EndpointName']}/variant/{wanted['VariantName']}"
            self._resize(unit, wanted["DesiredInstanceCount"])
            _, part = self.units[unit]
            part.weight = wanted.get("DesiredWeight", part.weight)
        return {}

    def _resize(self, unit: str, count: int) -> Json:
        served, part = find(self.units, unit)
        if {served.status, part.status} != {"InService"}:
            raise Refused("ValidationException", "Cannot update in-progress endpoint")
        part.ask(count, minute_of(now()))
        return {}


def find(known: Mapping[str, Found], name: str) -> Found:
    if name not in known:
        raise Refused("ValidationException", f"Could not find {name}")
    return known[name]

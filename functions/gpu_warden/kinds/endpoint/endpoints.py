"""SageMaker endpoints: finding them, telling their kinds apart, and the writes that are not autoscaling."""

import json
from collections.abc import Iterator
from datetime import UTC, datetime

from gpu_warden.aws.account import Account
from gpu_warden.aws.clients import FAILURES, Json, Pace, as_tags, tag_map
from gpu_warden.aws.metrics import Query
from gpu_warden.aws.sagemaker import is_missing
from gpu_warden.core.resource import Resource
from gpu_warden.core.tags import Tags

from .rules.facts import GPU_METRICS, PREFIX, Endpoint, Fleet, Unit, UnitType

COMPONENT = "inference-component/"
ASYNC_USAGE = "AsyncInf:"


class Endpoints:
    def __init__(self, account: Account) -> None:
        self._clients = account.clients
        self._sagemaker = account.sagemaker
        self._instance_types = account.instance_types
        self._prices = account.prices
        self._configs: dict[tuple[str, datetime], Json] = {}  # a configuration never changes
        self._homes: dict[str, str] = {}  # each component's endpoint, as last seen
        self._resizes = Pace(per_second=1)

    def listed(self) -> dict[str, Tags]:
        """Every endpoint's tags, which may lag behind an edit. Some ARNs are lower-cased, so all are joined so."""
        summaries = list(self._sagemaker.listing("list_endpoints", "Endpoints"))
        if not summaries:
            return {}
        paginator = self._clients.tagging.get_paginator("get_resources")
        tags = {
            mapping["ResourceARN"].lower(): tag_map(mapping.get("Tags", []))
            for page in paginator.paginate(ResourceTypeFilters=["sagemaker:endpoint"])
            for mapping in page["ResourceTagMappingList"]
        }
        return {summary["EndpointName"]: tags.get(summary["EndpointArn"].lower(), {}) for summary in summaries}

    def resources(self) -> list[Resource]:
        return [Resource(PREFIX + name, name, tags=tags) for name, tags in self.listed().items()]

    def describe(self, name: str, tags: Tags | None = None) -> Endpoint | None:
        """None if there is none of that name. Without `tags`, they are read afresh."""
        try:
            described = self._sagemaker.read("describe_endpoint", EndpointName=name)
        except FAILURES as error:
            if is_missing(error):
                return None
            raise
        parts = list(self._variants(described))
        if tags is None:  # those of one that is being deleted may be gone already
            tags = {} if described["EndpointStatus"] == "Deleting" else self._sagemaker.tags(described["EndpointArn"])
        return Endpoint(
            name=described["EndpointName"],
            status=described["EndpointStatus"],
            created=described["CreationTime"].astimezone(UTC),
            tags=tags,
            fleets=tuple(fleet for fleet, _ in parts),
            units=tuple(unit for _, units in parts for unit in units),
            config=described.get("EndpointConfigName", ""),
            modified=described.get("LastModifiedTime"),
            deployment=json.dumps(deployment) if (deployment := described.get("LastDeploymentConfig")) else "",
            failure=described.get("FailureReason", ""),
        )

    def fleets(self, name: str) -> list[tuple[datetime, datetime, Fleet]]:
        """Returns when it was made, when it last changed, and each fleet, in fewer calls than `describe`."""
        described = self._sagemaker.read_if_there("describe_endpoint", EndpointName=name)
        if not described:
            return []
        created, changed = (described[key].astimezone(UTC) for key in ("CreationTime", "LastModifiedTime"))
        config = self._config(described)
        return [(created, changed, self._fleet(variant, described, config)) for variant in _variants_in(described)]

    def endpoint_of(self, unit_id: str) -> str:
        """Returns the endpoint's name, or nothing if the unit is a component that no longer exists."""
        name = unit_id.split("/")[1]
        if not unit_id.startswith(COMPONENT):
            return name
        if name not in self._homes:
            described = self._sagemaker.read_if_there("describe_inference_component", InferenceComponentName=name)
            self._homes[name] = described.get("EndpointName", "")
        return self._homes[name]

    def resize(self, unit: Unit, count: int) -> None:
        self._resizes.wait()
        if unit.kind is UnitType.COMPONENT:
            self._clients.sagemaker.update_inference_component_runtime_config(
                InferenceComponentName=unit.name, DesiredRuntimeConfig={"CopyCount": count}
            )
        else:
            self._clients.sagemaker.update_endpoint_weights_and_capacities(
                EndpointName=unit.endpoint,
                DesiredWeightsAndCapacities=[{"VariantName": unit.name, "DesiredInstanceCount": count}],
            )

    def tag(self, name: str, tags: Tags) -> None:
        arn = self._sagemaker.read("describe_endpoint", EndpointName=name)["EndpointArn"]
        self._clients.sagemaker.add_tags(ResourceArn=arn, Tags=as_tags(tags))

    def _variants(self, described: Json) -> Iterator[tuple[Fleet, list[Unit]]]:
        name = described["EndpointName"]
        config = self._config(described)
        shadows = described.get("ShadowProductionVariants", [])
        hosts_components = "ExecutionRoleArn" in config or not config
        components = list(self._components(name)) if hosts_components else []
        for variant in _variants_in(described):
            setup = _setup_of(variant, config)
            fleet = self._fleet(variant, described, config)
            own = [
                _component(component, fleet) for component in components if component["VariantName"] == fleet.variant
            ]
            if own or (setup and hosts_components and "ModelName" not in setup and "ServerlessConfig" not in setup):
                yield fleet, own
                continue
            kind = UnitType.SHADOW if variant in shadows else _kind(variant, setup, fleet)
            unit = Unit(
                id=f"endpoint/{name}/variant/{fleet.variant}",
                name=fleet.variant,
                endpoint=name,
                kind=kind,
                fleet=fleet,
                created=described["CreationTime"].astimezone(UTC),
                desired=variant.get("DesiredInstanceCount", fleet.instances),
                running=fleet.instances,
                weight=variant["DesiredWeight"] if "DesiredWeight" in variant else variant.get("CurrentWeight", 1),
            )
            yield fleet, [unit]

    def _fleet(self, variant: Json, described: Json, config: Json) -> Fleet:
        setup = _setup_of(variant, config)
        types = {pool["InstanceType"] for pool in setup.get("InstancePools", [])} or {setup.get("InstanceType", "")}
        name = types.pop() if len(types) == 1 else ""
        hardware = self._instance_types.hardware_of_ml(name) if name else None
        managed = variant.get("ManagedInstanceScaling") or setup.get("ManagedInstanceScaling", {})
        usage = ASYNC_USAGE if "AsyncInferenceConfig" in described or "AsyncInferenceConfig" in config else "Host:"
        return Fleet(
            variant=variant["VariantName"],
            instances=variant.get("CurrentInstanceCount", 0),
            type=name,
            gpus=hardware.gpus if hardware else None,
            hourly=self._prices.sagemaker(name, usage) if name else None,
            floor=managed.get("MinInstanceCount", 1) if managed.get("Status") == "ENABLED" else None,
            gpu_memory_mb=hardware.gpu_memory_mb if hardware else 0,
            usage=usage,
            sample_seconds=config.get("MetricsConfig", {}).get("MetricPublishFrequencyInSeconds", 60),
        )

    def _components(self, endpoint: str) -> Iterator[Json]:
        found = self._sagemaker.listing("list_inference_components", "InferenceComponents", EndpointNameEquals=endpoint)
        for summary in found:
            name = summary["InferenceComponentName"]
            described = self._sagemaker.read("describe_inference_component", InferenceComponentName=name)
            self._homes[name] = endpoint
            if "BaseInferenceComponentName" not in described.get("Specification", {}):  # an adapter follows its base
                yield described

    def _config(self, described: Json) -> Json:
        """Empty if it has been deleted, which SageMaker allows while the endpoint runs."""
        key = described.get("EndpointConfigName", ""), described["CreationTime"]
        if key[0] and key not in self._configs:
            config = self._sagemaker.read_if_there("describe_endpoint_config", EndpointConfigName=key[0])
            for variant in config.get("ProductionVariants", []):
                if "ModelName" in variant:
                    model = self._sagemaker.read_if_there("describe_model", ModelName=variant["ModelName"])
                    containers = [model.get("PrimaryContainer", {}), *model.get("Containers", [])]
                    variant["Modes"] = [container.get("Mode") for container in containers]
            self._configs[key] = config
        return self._configs.get(key, {})


def gpu_query(endpoint: str, variant: str, stat: str, name: str = "GPUUtilization") -> Query:
    """Each instance reports the sum over its cards."""
    dimensions = (("EndpointName", endpoint), ("VariantName", variant))
    return Query(namespace=GPU_METRICS, name=name, dimensions=dimensions, stat=stat)


def requests_query(unit: Unit) -> Query:
    if unit.kind is UnitType.COMPONENT:
        return Query("AWS/SageMaker", "Invocations", (("InferenceComponentName", unit.name),), "Sum")
    variant = (("EndpointName", unit.endpoint), ("VariantName", unit.name))
    if unit.kind is UnitType.ASYNC:  # it has no Invocations
        return Query("AWS/SageMaker", "ModelLatency", variant, "SampleCount")
    return Query("AWS/SageMaker", "Invocations", variant, "Sum")


def _variants_in(described: Json) -> list[Json]:
    return [*described.get("ProductionVariants", []), *described.get("ShadowProductionVariants", [])]


def _setup_of(variant: Json, config: Json) -> Json:
    return next((setup for setup in _variants_in(config) if setup["VariantName"] == variant["VariantName"]), {})


def _kind(variant: Json, setup: Json, fleet: Fleet) -> UnitType:
    if "CurrentServerlessConfig" in variant or "ServerlessConfig" in setup:
        return UnitType.SERVERLESS
    if fleet.type.startswith(("ml.t2.", "ml.t3.")):
        return UnitType.BURSTABLE
    if fleet.usage == ASYNC_USAGE:
        return UnitType.ASYNC
    return UnitType.MULTI_MODEL if "MultiModel" in setup.get("Modes", []) else UnitType.PLAIN


def _component(described: Json, fleet: Fleet) -> Unit:
    name = described["InferenceComponentName"]
    copies = described.get("RuntimeConfig", {})
    return Unit(
        id=COMPONENT + name,
        name=name,
        endpoint=described["EndpointName"],
        kind=UnitType.COMPONENT,
        fleet=fleet,
        created=described["CreationTime"].astimezone(UTC),
        desired=copies.get("DesiredCopyCount", 0),
        running=copies.get("CurrentCopyCount", 0),
        ready=described["InferenceComponentStatus"] in ("InService", "Failed"),
        failed=described["InferenceComponentStatus"] == "Failed",
    )

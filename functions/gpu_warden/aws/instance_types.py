"""The GPUs and vCPUs of EC2's and SageMaker's instance types."""

from __future__ import annotations

import math
import re
import time
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from gpu_warden.core.facts.ec2 import ACCELERATED_FAMILY, Hardware
from gpu_warden.log import log

from .clients import FAILURES, ODD_REPLY, Clients, code_of, describe

if TYPE_CHECKING:
    from types_boto3_ec2.type_defs import InstanceTypeInfoTypeDef

RETRY_SECONDS = 60
# SageMaker still offers these in regions where EC2 does not list them.
_RETIRED = {
    "p2.xlarge": Hardware(gpus=1, vcpus=4, maker="NVIDIA", model="K80", gpu_memory_mb=12_288),
    "p2.8xlarge": Hardware(gpus=8, vcpus=32, maker="NVIDIA", model="K80", gpu_memory_mb=12_288),
    "p2.16xlarge": Hardware(gpus=16, vcpus=64, maker="NVIDIA", model="K80", gpu_memory_mb=12_288),
    "p3.2xlarge": Hardware(gpus=1, vcpus=8, maker="NVIDIA", model="V100", gpu_memory_mb=16_384),
    "p3.8xlarge": Hardware(gpus=4, vcpus=32, maker="NVIDIA", model="V100", gpu_memory_mb=16_384),
    "p3.16xlarge": Hardware(gpus=8, vcpus=64, maker="NVIDIA", model="V100", gpu_memory_mb=16_384),
    "p3dn.24xlarge": Hardware(gpus=8, vcpus=96, maker="NVIDIA", model="V100", gpu_memory_mb=32_768),
}


class InstanceTypes:
    def __init__(self, clients: Clients) -> None:
        self._clients = clients
        self._hardware: dict[str, Hardware] = {}
        self._retry_at: dict[str, float] = {}  # for types that could not be described
        self.failures: dict[str, str] = {}  # and why

    def hardware(self, types: Collection[str]) -> dict[str, Hardware]:
        """One call a type, since one type that EC2 does not know would fail them all. Failures are left out."""
        for name in types:
            if name and name not in self._hardware and time.time() >= self._retry_at.get(name, 0):
                self._describe(name)
        return self._hardware

    def hardware_of(self, name: str) -> Hardware | None:
        return self.hardware([name]).get(name)

    def _describe(self, name: str) -> None:
        try:
            answer = self._clients.ec2.describe_instance_types(InstanceTypes=[name])  # type: ignore[list-item]
            self._hardware |= {info["InstanceType"]: _hardware(info) for info in answer["InstanceTypes"]}
        except (*FAILURES, *ODD_REPLY) as error:
            log.warning("Could not describe the type %s: %s", name, describe(error))
            self.failures[name] = describe(error)
            is_unknown = code_of(error) == "InvalidInstanceType"
            self._retry_at[name] = math.inf if is_unknown else time.time() + RETRY_SECONDS

    def hardware_of_ml(self, ml_type: str) -> Hardware | None:
        """SageMaker's types are EC2's with a prefix."""
        name = ml_type.removeprefix("ml.")
        return _RETIRED.get(name) or self.hardware_of(name)

    def gpus_of_ml(self, ml_type: str) -> int | None:
        if ml_type and not re.match(rf"ml\.{ACCELERATED_FAMILY}", ml_type):
            return 0  # saves asking EC2 about each of many CPU types, some of which it lacks
        hardware = self.hardware_of_ml(ml_type) if ml_type else None
        return hardware.gpus if hardware else None

    def nvidia_types(self, patterns: Sequence[str] = ("g*", "p*")) -> dict[str, Hardware]:
        """The region's types with whole NVIDIA cards, and a name that fits one of the patterns."""
        pages = self._clients.ec2.get_paginator("describe_instance_types").paginate(
            Filters=[{"Name": "instance-type", "Values": patterns}], PaginationConfig={"PageSize": 100}
        )
        infos = (info for page in pages for info in page["InstanceTypes"])
        whole = (info for info in infos if any(card.get("Count") for card in info.get("GpuInfo", {}).get("Gpus", [])))
        return {info["InstanceType"]: found for info in whole if (found := _hardware(info)).maker == "NVIDIA"}


def _hardware(info: InstanceTypeInfoTypeDef) -> Hardware:
    vcpus = info["VCpuInfo"]["DefaultVCpus"]
    memory = info.get("MemoryInfo", {}).get("SizeInMiB", 0)
    plain = Hardware(
        gpus=0,
        vcpus=vcpus,
        memory_mb=memory,
        has_local_disk=info.get("InstanceStorageSupported", True),
        local_disk_gb=info.get("InstanceStorageInfo", {}).get("TotalSizeInGB", 0),
    )
    if cards := info.get("GpuInfo", {}).get("Gpus"):
        return replace(
            plain,
            gpus=max(1, sum(card.get("Count", 0) for card in cards)),  # a fraction of a card reports a count of 0
            maker=cards[0].get("Manufacturer", ""),
            model=cards[0].get("Name", ""),
            gpu_memory_mb=cards[0].get("MemoryInfo", {}).get("SizeInMiB", 0),
            architecture=info["ProcessorInfo"]["SupportedArchitectures"][-1],
        )
    neuron = info.get("NeuronInfo", {}).get("NeuronDevices")
    if chips := neuron or info.get("InferenceAcceleratorInfo", {}).get("Accelerators"):
        count = sum(chip.get("Count", 1) for chip in chips)
        return replace(plain, gpus=count, maker="AWS", model=chips[0].get("Name", ""))
    return plain

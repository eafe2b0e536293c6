"""The GPUs and vCPUs of EC2's and SageMaker's instance types."""

from __future__ import annotations

import re
import time
from collections.abc import Collection
from typing import TYPE_CHECKING

from gpu_warden.core.ec2 import Hardware

from .clients import FAILURES, ODD_REPLY, Clients, code_of, describe, log

if TYPE_CHECKING:
    from types_boto3_ec2.type_defs import InstanceTypeInfoTypeDef

import math

RETRY_SECONDS = 60


class InstanceTypes:
    def __init__(self, clients: Clients) -> None:
        self._clients = clients
        self._hardware: dict[str, Hardware] = {}
        self._retry_at: dict[str, float] = {}  # for types that could not be described

    def hardware(self, types: Collection[str]) -> dict[str, Hardware]:
        """One call a type, since one type that EC2 does not know would fail them all. Failures are left out."""
        for name in types:
            if name and name not in self._hardware and time.time() >= self._retry_at.get(name, 0):
                self._describe(name)
        return self._hardware

    def _describe(self, name: str) -> None:
        try:
            answer = self._clients.ec2.describe_instance_types(InstanceTypes=[name])  # type: ignore[list-item]
            self._hardware |= {info["InstanceType"]: _hardware(info) for info in answer["InstanceTypes"]}
        except (*FAILURES, *ODD_REPLY) as error:
            log.warning("Could not describe the type %s: %s", name, describe(error))
            self._retry_at[name] = time.time() + (
                math.inf if code_of(error) == "InvalidInstanceType" else RETRY_SECONDS
            )

    def hardware_of_ml(self, ml_type: str) -> Hardware | None:
        """SageMaker's types are EC2's with a prefix."""
        name = ml_type.removeprefix("ml.")
        return self.hardware([name]).get(name)

    def gpus_of_ml(self, ml_type: str) -> int | None:
        if ml_type and not re.match(r"ml\.(p|g|gr|inf|trn|dl)\d", ml_type):
            return 0  # saves asking EC2 about each of many CPU types, some of which it lacks
        hardware = self.hardware_of_ml(ml_type) if ml_type else None
        return hardware.gpus if hardware else None

    def nvidia_types(self) -> dict[str, Hardware]:
        """Every type in the region with whole NVIDIA cards."""
        pages = self._clients.ec2.get_paginator("describe_instance_types").paginate(PaginationConfig={"PageSize": 100})
        infos = (info for page in pages for info in page["InstanceTypes"])
        whole = (info for info in infos if any(card.get("Count") for card in info.get("GpuInfo", {}).get("Gpus", [])))
        return {info["InstanceType"]: found for info in whole if (found := _hardware(info)).maker == "NVIDIA"}


def _hardware(info: InstanceTypeInfoTypeDef) -> Hardware:
    vcpus, architecture = info["VCpuInfo"]["DefaultVCpus"], info["ProcessorInfo"]["SupportedArchitectures"][-1]
    if cards := info.get("GpuInfo", {}).get("Gpus"):
        count = max(1, sum(card.get("Count", 0) for card in cards))  # a fraction of a card reports a count of 0
        card, memory = cards[0], cards[0].get("MemoryInfo", {}).get("SizeInMiB", 0)
        return Hardware(count, vcpus, card.get("Manufacturer", ""), card.get("Name", ""), memory, architecture)
    if chips := info.get("NeuronInfo", {}).get("NeuronDevices"):
        return Hardware(sum(chip.get("Count", 1) for chip in chips), vcpus, "AWS", chips[0].get("Name", ""))
    return Hardware(0, vcpus)

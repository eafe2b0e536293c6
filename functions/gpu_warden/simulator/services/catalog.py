"""The instance types that exist in the simulated region, and the Price List API."""

import json
from typing import NamedTuple

from gpu_warden.core.money.list_prices import FALLBACK

from .base import REGION, Json, paged


class Model(NamedTuple):
    gpus: int
    card: str
    card_mib: int
    vcpus: int
    memory_gib: int
    architecture: str = "x86_64"


MODELS = {
    "g4dn.xlarge": Model(gpus=1, card="T4", card_mib=16_384, vcpus=4, memory_gib=16),
    "g4dn.12xlarge": Model(gpus=4, card="T4", card_mib=16_384, vcpus=48, memory_gib=192),
    "g5.xlarge": Model(gpus=1, card="A10G", card_mib=22_888, vcpus=4, memory_gib=16),
    "g5.2xlarge": Model(gpus=1, card="A10G", card_mib=22_888, vcpus=8, memory_gib=32),
    "g5.4xlarge": Model(gpus=1, card="A10G", card_mib=22_888, vcpus=16, memory_gib=64),
    "g5.12xlarge": Model(gpus=4, card="A10G", card_mib=22_888, vcpus=48, memory_gib=192),
    "g5.48xlarge": Model(gpus=8, card="A10G", card_mib=22_888, vcpus=192, memory_gib=768),
    "g5g.xlarge": Model(gpus=1, card="T4g", card_mib=16_384, vcpus=4, memory_gib=8, architecture="arm64"),
    "g6e.xlarge": Model(gpus=1, card="L40S", card_mib=45_776, vcpus=4, memory_gib=32),
    "g6f.large": Model(gpus=1, card="L4", card_mib=2_861, vcpus=2, memory_gib=8),
    "p3.2xlarge": Model(gpus=1, card="V100", card_mib=16_384, vcpus=8, memory_gib=61),
    "p4d.24xlarge": Model(gpus=8, card="A100", card_mib=40_960, vcpus=96, memory_gib=1152),
    "p5.4xlarge": Model(gpus=1, card="H100", card_mib=81_920, vcpus=16, memory_gib=256),
    "p5.48xlarge": Model(gpus=8, card="H100", card_mib=81_920, vcpus=192, memory_gib=2048),
    "p5e.48xlarge": Model(gpus=8, card="H200", card_mib=144_384, vcpus=192, memory_gib=2048),  # it has no list price
    "m5.large": Model(gpus=0, card="", card_mib=0, vcpus=2, memory_gib=8),
}
LOCAL_GIGABYTES = {"g5.xlarge": 250, "g5.2xlarge": 450, "g5.4xlarge": 600, "g5.12xlarge": 3800}
_STUDIO_USES = ("Studio:JupyterLab-", "Studio:CodeEditor-")
SAGEMAKER_USES = ("Host:", "AsyncInf:", "Train:", "Processing:", "Cluster:", "Notebk:", *_STUDIO_USES)
# Made up, but near what AWS charges.
SAGEMAKER_MARKUP = 1.4
SPOT_SHARE = 0.35
RESERVED_SHARE = 0.63
PLAN_SHARE = 0.73
BLOCK_SHARE = 0.6
BLOCK_TYPES = ("p4d.24xlarge", "p5.4xlarge", "p5.48xlarge")
# By service and family: the attributes of each product of storage, and its price for a month.
_STORAGE: dict[tuple[str, str], list[tuple[Json, float]]] = {
    ("AmazonEC2", "Storage"): [
        ({"volumeApiName": name}, usd) for name, usd in (("gp2", 0.10), ("gp3", 0.08), ("io1", 0.125), ("sc1", 0.015))
    ],
    ("AmazonEC2", "System Operation"): [
        ({"usagetype": "EBS:VolumeP-IOPS.gp3"}, 0.005),
        ({"usagetype": "EBS:VolumeP-IOPS.piops"}, 0.065),
    ],
    ("AmazonEC2", "Provisioned Throughput"): [({"usagetype": "EBS:VolumeP-Throughput.gp3"}, 40.96)],
    ("AmazonEC2", "Storage Snapshot"): [
        ({"usagetype": "EBS:SnapshotUsage"}, 0.05),
        ({"usagetype": "EBS:SnapshotUsage.outposts"}, 0.027),
        ({"usagetype": "USE1-EBS:SnapshotArchiveStorage"}, 0.0125),
    ],
    ("AmazonS3", "Storage"): [
        *(({"usagetype": "TimedStorage-ByteHrs"}, usd) for usd in (0.022, 0.023, 0.021)),
        ({"usagetype": "Tables-TimedStorage-ByteHrs"}, 0.0265),
        ({"usagetype": "TimedStorage-INT-AIA-ByteHrs"}, 0.004),
    ],
    ("AmazonFSx", "Storage"): [
        ({"fileSystemType": "Lustre", "storageType": "SSD", "throughputCapacity": speed, "usagetype": speed}, usd)
        for speed, usd in (("N/A", 0.14), ("250", 0.21))
    ],
    ("AmazonSageMaker", "Storage"): [({"usagetype": "USE1-Studio:VolumeUsage.gp3"}, 0.112)],
}


def describe_type(name: str) -> Json:
    model = MODELS[name]
    count = 0 if name.startswith("g6f") else model.gpus
    card = {"Name": model.card, "Manufacturer": "NVIDIA", "Count": count, "MemoryInfo": {"SizeInMiB": model.card_mib}}
    described: Json = {
        "InstanceType": name,
        "VCpuInfo": {"DefaultVCpus": model.vcpus},
        "MemoryInfo": {"SizeInMiB": model.memory_gib * 1024},
        "ProcessorInfo": {"SupportedArchitectures": [model.architecture]},
        "InstanceStorageSupported": bool(model.gpus) and name != "p3.2xlarge",
    }
    if name in LOCAL_GIGABYTES:
        described["InstanceStorageInfo"] = {"TotalSizeInGB": LOCAL_GIGABYTES[name]}
    if model.gpus:
        described["GpuInfo"] = {"Gpus": [card]}
    return described


class Pricing:
    def get_products(self, request: Json) -> Json:
        terms = {term["Field"]: term["Value"] for term in request["Filters"]}
        if "productFamily" in terms:
            offers = _STORAGE[request["ServiceCode"], terms["productFamily"]]
        else:
            offers = self._sagemaker(terms) if request["ServiceCode"] == "AmazonSageMaker" else self._ec2(terms)
        products = [_product(attributes, usd) for attributes, usd in offers if terms["regionCode"] == REGION]
        return paged("PriceList", products, request, most=100)

    def _ec2(self, terms: dict[str, str]) -> list[tuple[Json, float]]:
        usd = FALLBACK.get(terms["instanceType"])
        return [({"marketoption": "OnDemand"}, 0), ({"marketoption": "OnDemand"}, usd)] if usd else []

    def _sagemaker(self, terms: dict[str, str]) -> list[tuple[Json, float]]:
        name = terms["instanceName"]
        usd = round(FALLBACK.get(name.removeprefix("ml."), 0) * SAGEMAKER_MARKUP, 3)
        return [({"usagetype": f"USE1-{use}{name}"}, usd) for use in SAGEMAKER_USES if usd]


def _product(attributes: Json, usd: float) -> str:
    terms = {"OnDemand": _term(usd), "Reserved": _term(usd * RESERVED_SHARE, "1yr") | _term(usd / 3, "3yr")}
    return json.dumps({"product": {"attributes": attributes}, "terms": terms})


def _term(usd: float, length: str = "") -> Json:
    attributes = {"LeaseContractLength": length, "OfferingClass": "standard", "PurchaseOption": "No Upfront"}
    return {length: {"termAttributes": attributes, "priceDimensions": {"d": {"pricePerUnit": {"USD": str(usd)}}}}}

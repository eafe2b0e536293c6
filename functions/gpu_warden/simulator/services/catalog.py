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


MODELS = {
    "g4dn.xlarge": Model(1, "T4", 16_384, 4, 16),
    "g4dn.12xlarge": Model(4, "T4", 16_384, 48, 192),
    "g5.xlarge": Model(1, "A10G", 22_888, 4, 16),
    "g5.2xlarge": Model(1, "A10G", 22_888, 8, 32),
    "g5.12xlarge": Model(4, "A10G", 22_888, 48, 192),
    "g5.48xlarge": Model(8, "A10G", 22_888, 192, 768),
    "g6e.xlarge": Model(1, "L40S", 45_776, 4, 32),
    "g6f.large": Model(1, "L4", 2_861, 2, 8),
    "p4d.24xlarge": Model(8, "A100", 40_960, 96, 1152),
    "p5.4xlarge": Model(1, "H100", 81_920, 16, 256),
    "p5.48xlarge": Model(8, "H100", 81_920, 192, 2048),
    "p5e.48xlarge": Model(8, "H200", 144_384, 192, 2048),  # it has no list price
    "m5.large": Model(0, "", 0, 2, 8),
}
# Made up, but near what AWS charges.
SAGEMAKER_MARKUP = 1.4
SPOT_SHARE = 0.35
RESERVED_SHARE = 0.63
GIGABYTE_MONTH = 0.08


def describe_type(name: str) -> Json:
    model = MODELS[name]
    card = {"Name": model.card, "Manufacturer": "NVIDIA", "MemoryInfo": {"SizeInMiB": model.card_mib}}
    card["Count"] = 0 if name.startswith("g6f") else model.gpus  # type: ignore[assignment]
    return {
        "InstanceType": name,
        "VCpuInfo": {"DefaultVCpus": model.vcpus},
        "MemoryInfo": {"SizeInMiB": model.memory_gib * 1024},
        "ProcessorInfo": {"SupportedArchitectures": ["x86_64"]},
        "InstanceStorageSupported": bool(model.gpus),
    } | ({"GpuInfo": {"Gpus": [card]}} if model.gpus else {})


class Pricing:
    def get_products(self, request: Json) -> Json:
        terms = {term["Field"]: term["Value"] for term in request["Filters"]}
        offers = self._sagemaker(terms) if request["ServiceCode"] == "AmazonSageMaker" else self._ec2(terms)
        products = [
            {
                "product": {"attributes": attributes},
                "terms": {
                    "OnDemand": _term(usd),
                    "Reserved": _term(usd * RESERVED_SHARE, "1yr") | _term(usd / 3, "3yr"),
                },
            }
            for attributes, usd in offers
            if terms["regionCode"] == REGION
        ]
        return paged("PriceList", [json.dumps(product) for product in products], request, 100)

    def _ec2(self, terms: dict[str, str]) -> list[tuple[Json, float]]:
        usd = FALLBACK.get(terms["instanceType"]) if "instanceType" in terms else GIGABYTE_MONTH
        return [({"marketoption": "OnDemand"}, 0), ({"marketoption": "OnDemand"}, usd)] if usd else []

    def _sagemaker(self, terms: dict[str, str]) -> list[tuple[Json, float]]:
        name = terms["instanceName"]
        usd = round(FALLBACK.get(name.removeprefix("ml."), 0) * SAGEMAKER_MARKUP, 3)
        uses = ("Host:", "AsyncInf:", "Train:", "Notebk:", "Studio:JupyterLab-", "Studio:CodeEditor-")
        return [({"usagetype": f"USE1-{use}{name}"}, usd) for use in uses if usd]


def _term(usd: float, length: str = "") -> Json:
    attributes = {"LeaseContractLength": length, "OfferingClass": "standard", "PurchaseOption": "No Upfront"}
    return {length: {"termAttributes": attributes, "priceDimensions": {"d": {"pricePerUnit": {"USD": str(usd)}}}}}

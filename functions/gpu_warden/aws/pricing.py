"""List prices, by the hour except for storage. An unknown price is None, never zero."""

import json
import time
from collections.abc import Callable, Hashable, Iterator
from datetime import UTC, datetime
from math import isfinite
from typing import Any

from gpu_warden.clock import now
from gpu_warden.core.facts.ec2 import CAPACITY_BLOCK, DEDICATED_HOST, LINUX, Host
from gpu_warden.core.facts.signals import Point
from gpu_warden.core.money.list_prices import FALLBACK, FALLBACK_REGION
from gpu_warden.core.money.storage_rates import Rate, volume_rate
from gpu_warden.log import log

from .clients import FAILURES, ODD_REPLY, Clients, Json, describe, is_lasting

_SPOT_PRODUCTS = {  # by the billing code of the operating system
    LINUX: "Linux/UNIX",
    "RunInstances:0002": "Windows",
    "RunInstances:000g": "SUSE Linux",
    "RunInstances:0010": "Red Hat Enterprise Linux",
    "RunInstances:0g00": "Ubuntu Pro Linux",
}
_ONE_YEAR = {"LeaseContractLength": "1yr", "OfferingClass": "standard", "PurchaseOption": "No Upfront"}
KEEP_SECONDS = 6 * 3600
RETRY_SECONDS = 900
Offer = tuple[dict[str, str], float]  # a product's attributes, and its price


class Prices:
    def __init__(self, clients: Clients) -> None:
        self._clients = clients
        self._known: dict[Hashable, tuple[float | None, float]] = {}  # the price, and when to ask again
        self._failing: set[Hashable] = set()

    @property
    def may_come_later(self) -> bool:
        """Whether some price is unknown only because of a failure that is likely to pass."""
        return bool(self._failing)

    def of_host(self, host: Host) -> float | None:
        if host.prepaid in (CAPACITY_BLOCK, DEDICATED_HOST):  # these are billed as a whole, and EC2 does not say what
            return None
        if host.is_spot:
            return self.spot(host.type, host.zone, host.operation)
        return self.on_demand(host.type, host.operation, host.dedicated)

    def on_demand(self, instance_type: str, operation: str = LINUX, dedicated: bool = False) -> float | None:
        price = self._ec2(_instance_terms(instance_type, operation, dedicated))
        in_table = self._clients.region == FALLBACK_REGION and operation == LINUX and not dedicated
        return price or (FALLBACK.get(instance_type) if in_table else None)

    def listed_on_demand(self, instance_type: str) -> float | None:
        """Asks only the Pricing API, and never falls back on our own table."""
        return self._ec2(_instance_terms(instance_type))

    def reserved(self, instance_type: str) -> float | None:
        """Returns the price when committed for a year, with nothing paid up front."""
        return self._ec2(_instance_terms(instance_type), "Reserved")

    def storage(self, volume_type: str) -> float | None:
        """Returns the price of a gigabyte-month."""
        return self.monthly(volume_rate(volume_type))

    def monthly(self, rate: Rate) -> float | None:
        """Of a product's tiers it takes the dearest. It is unknown if products with different prices fit."""

        def ask() -> float | None:
            dearest: dict[str, float] = {}
            for about, usd in self._products(rate.service, {"productFamily": rate.family, **dict(rate.attributes)}):
                if rate.fits(about):
                    usage_type = about.get("usagetype", "")
                    dearest[usage_type] = max(usd, dearest.get(usage_type, 0))
            prices = set(dearest.values())
            return prices.pop() if len(prices) == 1 else None

        return self._cached(rate, ask) or (rate.fallback if self._clients.region == FALLBACK_REGION else None)

    def sagemaker(self, ml_type: str, use: str) -> float | None:
        """`use` is what precedes the type in a usage type, such as `Host:`."""

        def ask() -> float | None:
            offers = self._products("AmazonSageMaker", {"instanceName": ml_type})
            prices = (usd for about, usd in offers if about.get("usagetype", "").endswith(use + ml_type))
            return min(prices, default=None)

        return self._cached((use, ml_type), ask)

    def spot(self, instance_type: str, zone: str = "", operation: str = LINUX) -> float | None:
        """The current price in that zone, or in the region's most expensive."""

        def ask() -> float | None:
            history = self.spot_history(instance_type, now(), now(), zone, operation)
            return history[-1].value if history else None

        return self._cached(("spot", instance_type, zone, operation), ask)

    def spot_history(
        self, instance_type: str, start: datetime, end: datetime, zone: str = "", operation: str = LINUX
    ) -> list[Point]:
        """Returns the price that held at `start`, and each change since. It is not cached, and a failure is raised."""
        if operation not in _SPOT_PRODUCTS:
            return []
        request: dict[str, Any] = {"InstanceTypes": [instance_type], "ProductDescriptions": [_SPOT_PRODUCTS[operation]]}
        request |= {"AvailabilityZone": zone} if zone else {}
        request |= {"EndTime": end} if end > start else {}
        pages = self._clients.ec2.get_paginator("describe_spot_price_history").paginate(StartTime=start, **request)
        changes = (change for page in pages for change in page["SpotPriceHistory"])
        by_zone: dict[str, float] = {}
        highest: dict[datetime, float] = {}
        for change in sorted(changes, key=lambda change: change.get("Timestamp", start)):
            if usd := _price(change["SpotPrice"]):
                by_zone[change.get("AvailabilityZone", zone)] = usd
                highest[max(start, change.get("Timestamp", start).astimezone(UTC))] = max(by_zone.values())
        return [Point(*change) for change in highest.items()]

    def _ec2(self, terms: dict[str, str], sale: str = "OnDemand") -> float | None:
        def ask() -> float | None:
            return min((usd for _, usd in self._products("AmazonEC2", terms, sale)), default=None)

        return self._cached((sale, *terms.values()), ask)

    def _cached(self, key: Hashable, ask: Callable[[], float | None]) -> float | None:
        price, expires = self._known.get(key, (None, 0))
        if time.time() >= expires:
            try:
                self._known[key] = ask(), time.time() + KEEP_SECONDS
                self._failing.discard(key)
            except (*FAILURES, *ODD_REPLY) as error:
                log.warning("Could not look up a price: %s", describe(error))
                self._known[key] = price, time.time() + RETRY_SECONDS
                if not is_lasting(error):
                    self._failing.add(key)
        return self._known[key][0]

    def _products(self, service: str, terms: dict[str, str], sale: str = "OnDemand") -> Iterator[Offer]:
        terms = {**terms, "regionCode": self._clients.region}
        pages = self._clients.pricing.get_paginator("get_products").paginate(
            ServiceCode=service,
            Filters=[{"Type": "TERM_MATCH", "Field": key, "Value": value} for key, value in terms.items()],
        )
        for text in (text for page in pages for text in page["PriceList"]):
            try:
                yield from _offers(json.loads(text), sale)
            except ODD_REPLY as error:
                log.warning("Left out a price document that is unreadable: %r", error)


def _offers(product: Json, sale: str) -> Iterator[Offer]:
    for term in product["terms"].get(sale, {}).values():
        if sale != "Reserved" or term.get("termAttributes") == _ONE_YEAR:
            for rate in term["priceDimensions"].values():
                if usd := _price(rate["pricePerUnit"].get("USD", "0")):
                    yield product["product"]["attributes"], usd


def _price(text: str) -> float | None:
    usd = float(text)
    return usd if isfinite(usd) and usd > 0 else None  # Capacity Blocks are listed at $0.00


def _instance_terms(instance_type: str, operation: str = LINUX, dedicated: bool = False) -> dict[str, str]:
    system = {"operatingSystem": "Linux", "preInstalledSw": "NA"} if operation == LINUX else {"operation": operation}
    sale = {"tenancy": "Dedicated" if dedicated else "Shared", "capacitystatus": "Used", "marketoption": "OnDemand"}
    return {"instanceType": instance_type, **sale, **system}

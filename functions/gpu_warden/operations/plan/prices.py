"""The prices of Savings Plans and Capacity Blocks. Asking buys nothing."""

from datetime import UTC, datetime

from gpu_warden.aws.clients import Clients, Json, paged_items
from gpu_warden.core.units import DAY, SECOND

from .model.purchases import Block

ONE_YEAR = 365 * DAY // SECOND


def savings_plan_rate(clients: Clients, instance_type: str) -> float | None:
    """Of a Compute plan for a year, with nothing paid up front."""
    terms = {
        "region": clients.region,
        "instanceType": instance_type,
        "productDescription": "Linux/UNIX",
        "tenancy": "shared",
    }
    request = {
        "savingsPlanTypes": ["Compute"],
        "savingsPlanPaymentOptions": ["No Upfront"],
        "products": ["EC2"],
        "filters": [{"name": name, "values": [value]} for name, value in terms.items()],
    }
    offered = paged_items(clients.savings_plans.describe_savings_plans_offering_rates, "searchResults", request)
    rates = (
        float(offering["rate"])
        for offering in offered
        if "BoxUsage" in offering["usageType"] and offering["savingsPlanOffering"]["durationSeconds"] == ONE_YEAR
    )
    return min(filter(None, rates), default=None)


def cheapest_block(
    clients: Clients, instance_type: str, *, hosts: int, hours: int, at_least: float, ends_by: datetime | None
) -> Block | None:
    """A block that begins at once can be shorter than was asked for."""
    request: Json = {"InstanceType": instance_type, "InstanceCount": hosts, "CapacityDurationHours": hours}
    if ends_by:
        request["EndDateRange"] = ends_by
    pages = clients.ec2.get_paginator("describe_capacity_block_offerings").paginate(**request)
    blocks = (
        Block(
            fee=float(offering["UpfrontFee"]),
            hours=offering["CapacityBlockDurationHours"],
            start=offering["StartDate"].astimezone(UTC),
        )
        for page in pages
        for offering in page["CapacityBlockOfferings"]
    )
    return min((block for block in blocks if block.hours >= at_least), default=None)
